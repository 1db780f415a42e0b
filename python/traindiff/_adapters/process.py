"""Says who is recording, and with what."""

from __future__ import annotations

import re
import sys

from .._session import Session
from .framework import Framework
from .steering import check_feed

_warned: set[str] = set()


def describe_process(session: Session, framework: Framework) -> None:
    session.describe(framework.name, framework.version)
    if session.rank == 0:
        warn_if_untested(framework.title, framework.version, framework.tested)
    if not framework.is_data_worker():
        check_feed(session)


def warn_if_untested(title: str, version: str, tested: tuple[tuple[int, int], tuple[int, int]]) -> None:
    release = tuple(int(number) for number in re.findall(r"\d+", version)[:2])
    if title in _warned or tested[0] <= release <= tested[1]:
        return
    _warned.add(title)
    span = " to ".join(dict.fromkeys(f"{major}.{minor}" for major, minor in tested))
    sys.stderr.write(
        f"traindiff: {title} {version} is outside the tested range ({span}); it is recorded all the same\n"
    )
