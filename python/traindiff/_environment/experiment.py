"""The package's side of `record --pin` and of a trial of `bisect`. The start-up hook has read what they ask for."""

from __future__ import annotations

import os
import sys
from typing import Any

from .facts import Value
from .numerics import all_settings

# A script can set its switches at any time, so these are set again at every step.
held: dict[str, Value] = {}


def _trial() -> Any:
    return sys.modules.get("_traindiff_experiment")


def is_trial() -> bool:
    return _trial() is not None


def hold_settings() -> None:
    wanted = {**held, **_trial().plan["setting"]} if is_trial() else held
    for setting in all_settings() if wanted else ():
        now = setting.read() if setting.name in wanted else None
        if setting.set is not None and now is not None and str(now) != (text := str(wanted[setting.name])):
            setting.set(text == "True" if isinstance(now, bool) else type(now)(text))


def is_off(feature: str) -> bool:
    """Also tells `bisect` that the program uses the feature."""
    _write(f"uses-{feature}", b"")
    return turns_off(feature)


def turns_off(feature: str) -> bool:
    return is_trial() and feature in _trial().plan["off"]


def report_variables() -> None:
    """All of them, to a private folder that is no part of the recording."""
    if is_trial() and os.environ.get("RANK", "0") == "0":
        _write("variables", b"".join(name + b"=" + value + b"\0" for name, value in os.environb.items()))


def _write(name: str, content: bytes) -> None:
    with open(os.path.join(_trial().folder, name), "wb") as file:
        file.write(content)
