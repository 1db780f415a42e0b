"""Finds the tensors in a call's arguments and results, and names each by its slot."""

from __future__ import annotations

import dataclasses
import functools
import inspect
import itertools
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import torch

from .models import join

# Deeper or longer containers are caches and histories, not what a module computes on.
_DEEPEST = 3
_LONGEST = 64


def tensors_in(value: object, slot: str = "", depth: int = 0) -> Iterator[tuple[str, torch.Tensor]]:
    if isinstance(value, torch.Tensor):
        yield slot, value
    elif value is not None and depth < _DEEPEST:
        for key, item in itertools.islice(_items(value), _LONGEST):
            yield from tensors_in(item, join(slot, str(key)), depth + 1)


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
    module: torch.nn.Module, args: tuple[object, ...], kwargs: Mapping[str, object]
) -> list[tuple[str, torch.Tensor]]:
    """Arguments get the same slot whether they are passed by position or by keyword."""
    names = _positional_names(type(module))
    named = [(names[index] if index < len(names) else str(index), value) for index, value in enumerate(args)]
    return [found for slot, value in (*named, *kwargs.items()) for found in tensors_in(value, slot)]


@functools.lru_cache(maxsize=4096)
def _positional_names(module_class: Any) -> tuple[str, ...]:
    try:
        parameters = list(inspect.signature(module_class.forward).parameters.values())[1:]
    except (TypeError, ValueError, AttributeError):  # a scripted or built-in forward has no signature
        return ()
    positional = (inspect.Parameter.POSITIONAL_ONLY, inspect.Parameter.POSITIONAL_OR_KEYWORD)
    return tuple(parameter.name for parameter in parameters if parameter.kind in positional)
