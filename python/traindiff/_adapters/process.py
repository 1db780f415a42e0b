"""Says who is recording, and with what."""

from __future__ import annotations

from .._session import Session
from .framework import Framework
from .releases import warn_if_untested
from .steering import check_feed


def describe_process(session: Session, framework: Framework) -> None:
    session.describe(framework.name, framework.version)
    if session.rank == 0:
        warn_if_untested(framework.title, framework.version, framework.tested)
    if not framework.is_data_worker():
        check_feed(session)
