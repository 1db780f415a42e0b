"""Tells models from the cells that only train one: in MindSpore an optimizer and a whole step are cells too."""

from __future__ import annotations

import weakref

from mindspore import nn, ops
from mindspore.experimental import optim
from mindspore.nn.learning_rate_schedule import LearningRateSchedule

from ..forward import is_loss
from ..names import Module
from . import internals

OPTIMIZERS = (nn.Optimizer, optim.Optimizer)

_TRAINING_PACKAGES = ("mindspore.nn.wrap.", "mindspore.train.", "mindspore.boost.")
_CASTS = ("_OutputTo16", "_OutputTo32")

_scaffolds: weakref.WeakKeyDictionary[Module, bool] = weakref.WeakKeyDictionary()


def is_built_in(thing: object) -> bool:
    return str(getattr(thing, "__module__", "")).startswith("mindspore.")


def is_cast(cell: Module) -> bool:
    """What mixed precision puts around a model or a layer."""
    return type(cell).__name__ in _CASTS and is_built_in(type(cell))


def is_scaffold(cell: Module) -> bool:
    """Whether it joins a model to its loss, its gradients or its optimizer, or is an optimizer or a schedule."""
    if type(cell).__hash__ is None:
        return _is_scaffold(cell)
    if cell not in _scaffolds:
        _scaffolds[cell] = False  # a child may refer back to its parent
        _scaffolds[cell] = _is_scaffold(cell)
    return _scaffolds[cell]


def _is_scaffold(cell: Module) -> bool:
    if isinstance(cell, (*OPTIMIZERS, LearningRateSchedule)):
        return True
    if any(each.__module__.startswith(_TRAINING_PACKAGES) for each in type(cell).__mro__):
        return not is_cast(cell)
    children = [child for child in internals.children(cell).values() if child is not None]
    if any(isinstance(child, OPTIMIZERS) for child in children):
        return True
    # The usual `NetWithLoss`, which MindSpore needs and the original does not have.
    if len(children) == 2 and sum(map(is_loss, children)) == 1 and not internals.parameters(cell):
        (other,) = (child for child in children if not is_loss(child))
        if internals.children(other):
            return True
    return any(differentiates(value) for value in vars(cell).values())


def differentiates(value: object) -> bool:
    """Whether it takes the gradients of weights."""
    if isinstance(value, ops.GradOperation):
        return bool(value.get_by_list)
    return weights_of(value) is not None


def weights_of(function: object) -> list[object] | None:
    """The weights of a function that `grad` or `value_and_grad` returned."""
    if type(function) is not type(weights_of) or function.__name__ != "after_grad" or not is_built_in(function):
        return None
    weights = closure(getattr(function, "__wrapped__", function)).get("weights")
    return None if weights is None else list(weights) if isinstance(weights, (list, tuple)) else [weights]


def closure(function: Module) -> dict[str, object]:
    found = {}
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or ()):
        try:
            found[name] = cell.cell_contents
        except ValueError:  # not assigned yet
            continue
    return found
