"""Runs one of the observer's generators around a function of MindSpore's, behind the guard."""

from __future__ import annotations

import functools
import sys
from collections.abc import Generator
from types import FrameType
from typing import Any, Callable

from ..._session import Observer, Session
from ..guard import notify

Arguments = tuple[Any, ...]
# It yields the function's arguments, is sent its result, and returns another result or None. If it ends without
# yielding, the call is none of its business. If the function raises, it is closed.
Around = Generator[Arguments, Any, Any]
Handler = Callable[[Any, Arguments, FrameType], Around]


def wrap(create: Callable[[Session], Observer], owner: object, name: str, handler: Handler) -> None:
    if hasattr(owner, name):  # another release may not have it
        setattr(owner, name, surround(create, getattr(owner, name), handler))


def surround(
    create: Callable[[Session], Observer], original: Callable[..., Any], handler: Handler
) -> Callable[..., Any]:
    """MindSpore's compiler parses the function that `functools.wraps` points to, so it never sees the wrapper."""

    @functools.wraps(original)
    def wrapper(*args: object, **kwargs: object) -> object:
        started = notify(create, _start, handler, args, sys._getframe())
        if started is None:
            return original(*args, **kwargs)
        around, args = started
        try:
            result = original(*args, **kwargs)
        except BaseException:
            notify(create, _abandon, around)
            raise
        replaced = notify(create, _finish, around, result)
        return result if replaced is None else replaced

    return wrapper


def _start(observer: Observer, handler: Handler, args: Arguments, frame: FrameType) -> tuple[Around, Arguments] | None:
    around = handler(observer, args, frame)
    fed = next(around, None)
    return None if fed is None else (around, fed)


def _abandon(_observer: Observer, around: Around) -> None:
    around.close()


def _finish(_observer: Observer, around: Around, result: object) -> object:
    try:
        around.send(result)
    except StopIteration as end:
        return end.value
    raise RuntimeError("a handler yields only once")
