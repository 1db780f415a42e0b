"""What the start-up hook has seen of imports. A recording that is begun from Python has no hook, and none of this."""

from __future__ import annotations

import os
import sys
from typing import Any

from .. import _core
from .facts import Facts

_OWN = "traindiff"


def _listed_standard() -> frozenset[str]:
    """Python 3.9 doesn't name its standard library."""
    folders = [os.path.dirname(os.__file__), *(each for each in sys.path if each.endswith("lib-dynload"))]
    files = (name for folder in filter(os.path.isdir, folders) for name in os.listdir(folder))
    return frozenset((*sys.builtin_module_names, *(name.partition(".")[0] for name in files)))


STANDARD: frozenset[str] = getattr(sys, "stdlib_module_names", None) or _listed_standard()


def _log() -> Any:
    return sys.modules.get("_traindiff_imports")


def with_importers(libraries: Facts) -> Facts:
    """Those that only the recorder needs are left out, unless one stands in for the program's own."""
    log = _log()
    kept: Facts = {}
    for path, fact in libraries.items():
        chain = () if log is None else log.libraries.get(path, ())
        if chain:
            fact["@import"] = " > ".join(chain)
        if (_OWN not in chain and path != os.path.realpath(_core.__file__)) or "@shadows" in fact:
            kept[path] = fact
    return kept


def of_libraries(libraries: Facts) -> Facts:
    """The packages whose imports loaded any. The value is the place in the order of all imports."""
    log = _log()
    facts: Facts = {}
    for chain in (log.libraries.get(path, ()) for path in libraries) if log is not None else ():
        for depth, package in enumerate(chain):
            if package not in facts and package not in STANDARD:
                facts[package] = {"@value": log.order[package], "@import": " > ".join(chain[: depth + 1])}
    return facts


def with_mode_change(settings: Facts) -> Facts:
    log = _log()
    chain, loaded = (log is not None and log.mode_change) or ((), [])
    loaded = [path for path in loaded if "/lib-dynload/" not in path and "/libffi" not in path]  # Python's own
    for name, usual in (("flush_to_zero", "off"), ("rounding", "nearest")):
        if chain and settings[name]["@value"] != usual:
            settings[name].update({"@import": " > ".join(chain), "@libraries": "\n".join(loaded)})
    return settings
