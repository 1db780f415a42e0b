"""The update: optimizers' settings and states around their step, and the loss scaler."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import torch
from torch.optim import Optimizer

from ..._core import Kind, Role
from ..attributes import scalars
from . import internals
from .models import Named
from .step import Step


def before(step: Step, optimizer: Optimizer) -> None:
    label = str(step.optimizer_steps)
    step.optimizer_steps += 1
    # A fused optimizer under a loss scaler unscales the gradients itself, and skips the step itself.
    scale, overflow = getattr(optimizer, "grad_scale", None), getattr(optimizer, "found_inf", None)
    groups = list(_groups(step, optimizer))
    _summarise_state(step, optimizer, [named for _, _, members in groups for named in members], "before")
    for index, group, members in groups:
        settings = scalars({key: value for key, value in group.items() if key != "params"})
        event = step.session.emit(Kind.optimizer, label, index, {**settings, "@class": type(optimizer).__name__})
        for key, value in (*group.items(), ("@scale", scale), ("@skipped", overflow)):
            if isinstance(value, torch.Tensor):
                step.annotate(event, key, value)
        for named in members if step.detailed else ():
            slot = f"{label}/{index}"
            if named.tensor.grad is None:
                step.session.emit(Kind.applied_gradient, named.name, slot)
            else:
                step.record(Kind.applied_gradient, named.name, named.tensor.grad, slot)
            step.record(Kind.state, named.name, named.tensor, "weight", role=Role.probes)
            _record_state(step, Kind.state, optimizer, named)


def after(step: Step, optimizer: Optimizer) -> None:
    members = [named for _, _, group in _groups(step, optimizer) for named in group]
    for named in members if step.detailed else ():
        _record_state(step, Kind.updated_state, optimizer, named)
    _summarise_state(step, optimizer, members, "after")
    step.record_updated(members)


def record_scaler(step: Step, scaler: Any, moment: str) -> None:
    settings = {
        "growth_factor": scaler.get_growth_factor(),
        "backoff_factor": scaler.get_backoff_factor(),
        "growth_interval": scaler.get_growth_interval(),
    }
    step.annotate(step.session.emit(Kind.scaler, "", moment, settings), "@scale", internals.current_scale(scaler))


def _groups(step: Step, optimizer: Optimizer) -> Iterator[tuple[str, dict[str, Any], list[Named]]]:
    names = step.name([tensor for group in optimizer.param_groups for tensor in group["params"]])
    for index, group in enumerate(optimizer.param_groups):
        yield str(index), group, [names[id(tensor)] for tensor in group["params"] if id(tensor) in names]


def _summarise_state(step: Step, optimizer: Optimizer, members: list[Named], moment: str) -> None:
    """An optimizer that loses its state loses all of it, so the smallest parameter's stands for the rest."""
    trained = [named for named in members if named.tensor.requires_grad]
    if trained:
        named = min(trained, key=lambda each: each.tensor.numel())
        state = optimizer.state.get(named.tensor)
        tensors = (
            [value for value in state.values() if isinstance(value, torch.Tensor)] if isinstance(state, dict) else []
        )
        step.session.annotate_later(step.record_total("state", tensors, moment), lambda: {"@parameter": named.name})


def _record_state(step: Step, kind: Kind, optimizer: Optimizer, named: Named) -> None:
    # `state` is a defaultdict: indexing it would add an entry to the user's checkpoint.
    state = optimizer.state.get(named.tensor)
    for key, value in state.items() if isinstance(state, dict) else ():
        if isinstance(value, torch.Tensor):
            step.record(kind, named.name, value, str(key), role=Role.probes)
        elif isinstance(value, (int, float)):
            step.session.emit(kind, named.name, str(key), {"@value": value})
