"""Finds the models and optimizers that a compiled function uses, since nothing inside it calls Python."""

from __future__ import annotations

import functools
import inspect
from types import CodeType, FunctionType, MethodType, ModuleType

from mindspore import nn

from ..forward import is_loss
from ..framework import Framework
from ..names import Module, Tensor
from . import cells, internals

# A step calls a gradient function, which calls a loss function, which calls a model; each may be in a wrapper or two.
_DEEPEST = 12
# Only these are followed by name: a global that merely holds data is never opened.
_CALLABLES = (FunctionType, MethodType, functools.partial, nn.Cell)


class Reach:
    def __init__(self, framework: Framework, start: object) -> None:
        self.models: list[Module] = []
        self.losses: list[Module] = []
        self.optimizers: list[Module] = []
        self.weights: list[Tensor] = []  # whose gradients it takes
        self.differentiates = False
        self._framework = framework
        self._seen: dict[int, object] = {}
        self._visit(start, 0)

    def _visit(self, thing: object, depth: int) -> None:
        if depth > _DEEPEST or id(thing) in self._seen:
            return
        self._seen[id(thing)] = thing
        self.differentiates |= cells.differentiates(thing)
        self.weights = self.weights or cells.weights_of(thing) or []
        for inner in self._uses(thing):
            self._visit(inner, depth + 1)

    def _uses(self, thing: object) -> list[object]:
        if isinstance(thing, nn.Cell):
            return self._cell(thing)
        if isinstance(thing, functools.partial):
            return [thing.func, *thing.args]
        if isinstance(thing, MethodType):
            return self._function(thing.__func__, thing.__self__)
        return self._function(thing, None) if isinstance(thing, FunctionType) else []

    def _cell(self, cell: Module) -> list[object]:
        if isinstance(cell, cells.OPTIMIZERS):
            self.optimizers.append(cell)
        elif self._framework.has_parameters(cell):
            self.models.append(cell)
        elif is_loss(cell) and not cells.is_scaffold(cell):
            self.losses.append(cell)
        else:
            return [*internals.children(cell).values(), *vars(cell).values()]
        return []

    def _function(self, function: object, owner: object) -> list[object]:
        function = inspect.unwrap(function)  # type: ignore[arg-type]
        if not isinstance(function, FunctionType):
            return []
        names = _names(function.__code__)
        found = list(cells.closure(function).values())
        if not cells.is_built_in(function):
            found += [function.__globals__[name] for name in names if name in function.__globals__]
            self.differentiates |= "value_and_grad" in names
        # `self.optimizer` or `trainer.model`
        holders = [each for each in found if not isinstance(each, (*_CALLABLES, ModuleType, type))]
        return [*found, *(each for holder in (owner, *holders) for each in _attributes(holder, names))]


def _names(code: CodeType) -> list[str]:
    return [
        *code.co_names,
        *(name for inner in code.co_consts if isinstance(inner, CodeType) for name in _names(inner)),
    ]


def _attributes(holder: object, names: list[str]) -> list[object]:
    """Read without running a property or a `__getattr__` of the user's."""
    found = []
    for name in names if hasattr(type(holder), "__dict__") and type(holder).__module__ != "builtins" else ():
        child = internals.children(holder).get(name) if isinstance(holder, nn.Cell) else None
        value = inspect.getattr_static(holder, name, child)
        is_method = isinstance(value, FunctionType) and getattr(type(holder), name, None) is value
        found.append(MethodType(value, holder) if is_method else value)
    return found
