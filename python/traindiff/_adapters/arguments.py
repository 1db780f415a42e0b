"""Finds the tensors in a call's arguments and results, and names each by its slot."""

from __future__ import annotations

import collections
import copy
import dataclasses
import functools
import inspect
import itertools
import weakref
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from .framework import Framework
from .names import Module, Tensor, Tensors, join

# Deeper or longer containers are caches and histories, not what a module computes on.
_DEEPEST = 3
_LONGEST = 64

# The commonest arguments that hold no tensor, and proxies, on which isinstance() fails once they are dead.
_EMPTY = frozenset((type(None), bool, int, float, str, *weakref.ProxyTypes))


def tensors_in(framework: Framework, value: object, slot: str = "", depth: int = 0) -> Iterator[tuple[str, Tensor]]:
    if type(value) in _EMPTY:
        return
    if isinstance(value, framework.tensor_type):
        yield slot, value
    elif depth < _DEEPEST:
        for key, item in itertools.islice(_items(value), _LONGEST):
            yield from tensors_in(framework, item, join(slot, str(key)), depth + 1)


def _items(value: object) -> Iterable[tuple[object, object]]:
    if isinstance(value, tuple) and hasattr(value, "_fields"):
        return zip(value._fields, value)
    if isinstance(value, (tuple, list)):
        return enumerate(value)
    if isinstance(value, Mapping):
        return value.items()
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return ((field.name, getattr(value, field.name, None)) for field in dataclasses.fields(value))
    return ()


def input_tensors(
    framework: Framework, module: Module, args: tuple[object, ...], kwargs: Mapping[str, object]
) -> Tensors:
    """Arguments get the same slot whether they are passed by position or by keyword."""
    return [
        found
        for slot, value in (*_named(framework, module, args), *kwargs.items())
        for found in tensors_in(framework, value, slot)
    ]


def _named(framework: Framework, module: Module, args: tuple[object, ...]) -> list[tuple[str, object]]:
    module_class: Any = type(module)
    names = _positional_names(module_class, framework.forward_name)
    return [(names[index] if index < len(names) else str(index), value) for index, value in enumerate(args)]


def replace_inputs(
    framework: Framework, module: Module, args: tuple[object, ...], kwargs: dict[str, object], fed: Mapping[str, Tensor]
) -> tuple[object, ...]:
    """Gives the new `args`, and changes `kwargs`, which is the call's own."""
    kwargs.update({key: _replaced(framework, value, key, fed) for key, value in kwargs.items()})
    return tuple(_replaced(framework, value, slot, fed) for slot, value in _named(framework, module, args))


def _replaced(framework: Framework, value: Any, slot: str, fed: Mapping[str, Tensor]) -> object:
    """Containers are copied, since they may be the user's data set."""
    if isinstance(value, framework.tensor_type):
        return fed.get(slot, value)
    if not any(name.startswith(f"{slot}.") for name in fed):
        return value
    items: dict[Any, object] = {
        key: _replaced(framework, item, join(slot, str(key)), fed) for key, item in _items(value)
    }
    if isinstance(value, (tuple, list)):
        return getattr(type(value), "_make", type(value))(items.values())
    if isinstance(value, Mapping) and not isinstance(value, (dict, collections.UserDict)):
        return items  # a copy of it might share the original's contents
    twin = copy.copy(value)
    for key, item in items.items():
        if isinstance(twin, (dict, collections.UserDict)):
            twin[key] = item
        else:
            object.__setattr__(twin, key, item)  # a dataclass may be frozen
    return twin


@functools.lru_cache(maxsize=4096)
def _positional_names(module_class: Any, forward_name: str) -> tuple[str, ...]:
    try:
        parameters = list(inspect.signature(getattr(module_class, forward_name)).parameters.values())[1:]
    except (TypeError, ValueError, AttributeError):  # a scripted or built-in forward has no signature
        return ()
    positional = (inspect.Parameter.POSITIONAL_ONLY, inspect.Parameter.POSITIONAL_OR_KEYWORD)
    return tuple(parameter.name for parameter in parameters if parameter.kind in positional)
