"""The shared guard, where neither torch.compile nor a tensor's subclass sees the recorder."""

from __future__ import annotations

from typing import Any, Callable

from ..._session import Observer, Session
from .. import guard
from . import internals


def notify(create: Callable[[Session], Observer], method: Callable[..., object], *args: object) -> Any:
    if internals.is_capturing():
        return None
    with internals.without_overrides():
        return guard.notify(create, method, *args)


def guarded(session: Session, function: Callable[..., None], *args: object) -> None:
    with internals.without_overrides():
        guard.guarded(session, function, *args)


internals.keep_from_compiler(notify, callees_too=True)
internals.keep_from_compiler(guarded, callees_too=True)
