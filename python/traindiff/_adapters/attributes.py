"""Picks the settings of a module or an optimizer that are safe and useful to record."""

from __future__ import annotations

import enum
import numbers
import re
from collections.abc import Mapping
from types import BuiltinFunctionType, FunctionType

from .._core import split_public
from .._session import Value

# Long strings and paths are not settings, and recordings get attached to bug reports.
_PLAIN_TEXT = re.compile(r"[\w.+-]{0,24}")
_SECRET_KEY = re.compile(r"token|secret|passw|key|auth|credential", re.IGNORECASE)
_LONGEST_TUPLE = 8
_NUMBER_TYPES = frozenset((bool, int, float))
_SETTINGS = (type(None), str, tuple, list, FunctionType, BuiltinFunctionType, enum.Enum, numbers.Real)


def scalars(values: Mapping[str, object]) -> dict[str, Value]:
    """The public numbers, flags and short names. A tuple `betas` becomes `betas.0` and `betas.1`."""
    found, others = split_public(values if type(values) is dict else dict(values))
    for key, value in others:
        if not issubclass(type(value), _SETTINGS):  # isinstance() would wake a lazy proxy, and fail on a dead one
            continue
        if isinstance(value, (tuple, list)):
            if len(value) <= _LONGEST_TUPLE and all(type(item) in _NUMBER_TYPES for item in value):
                found.update((f"{key}.{index}", item) for index, item in enumerate(value))
        elif (scalar := _scalar(key, value)) is not None:
            found[key] = scalar
    return found


def _scalar(key: str, value: object) -> Value | None:
    if isinstance(value, enum.Enum):
        return value.name
    if isinstance(value, (bool, int, float)):
        return value
    if value is None:
        return "None"
    if isinstance(value, str):
        return value if _PLAIN_TEXT.fullmatch(value) and not _SECRET_KEY.search(key) else None
    if isinstance(value, (FunctionType, BuiltinFunctionType)):
        return value.__name__
    if isinstance(value, numbers.Integral):
        return int(value)
    return float(value) if isinstance(value, numbers.Real) else None
