"""The update: optimizers' settings and states around their step, and the loss scaler."""

from __future__ import annotations

import collections
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import torch
from torch.optim import Optimizer

from ..._core import Kind, Role
from ..attributes import scalars
from . import internals, sharding
from .cuts import Cut
from .models import Named
from .step import Step


class _Member(NamedTuple):
    """A parameter, and the tensor that the optimizer has for it: itself, a master copy, or a flat range of many."""

    named: Named
    stepped: torch.Tensor
    cut: Cut | None

    @property
    def is_direct(self) -> bool:
        return self.stepped is self.named.tensor


def before(step: Step, optimizer: Optimizer) -> None:
    label = str(step.optimizer_steps)
    step.optimizer_steps += 1
    # A fused optimizer under a loss scaler unscales the gradients itself, and skips the step itself.
    scale, overflow = getattr(optimizer, "grad_scale", None), getattr(optimizer, "found_inf", None)
    local = sharding.local_optimizer(optimizer)
    groups = list(_groups(step, optimizer))
    _summarise_state(step, local, [member for _, _, members in groups for member in members], "before")
    for index, group, members in groups:
        settings = scalars({key: value for key, value in group.items() if key != "params"})
        event = step.session.emit(Kind.optimizer, label, index, {**settings, "@class": type(local).__name__})
        for key, value in (*group.items(), ("@scale", scale), ("@skipped", overflow)):
            if isinstance(value, torch.Tensor):
                step.annotate(event, key, value)
        for member in members if step.detailed else ():
            named, slot = member.named, f"{label}/{index}"
            gradient = sharding.gradient(member.stepped, at_optimizer=True)
            if gradient is None:
                step.session.emit(Kind.applied_gradient, named.name, slot)
            else:
                step.record_parameter(Kind.applied_gradient, named, gradient, member.cut, slot)
            # The updated weight is read from the model, so a master copy of another type is no match for it.
            if member.stepped.dtype == named.tensor.dtype:
                step.record(Kind.state, named.name, member.stepped, "weight", role=Role.probes, cut=member.cut)
            _record_state(step, Kind.state, local, member)


def after(step: Step, optimizer: Optimizer) -> None:
    local = sharding.local_optimizer(optimizer)
    members = [member for _, _, group in _groups(step, optimizer) for member in group]
    for member in members if step.detailed else ():
        _record_state(step, Kind.updated_state, local, member)
    _summarise_state(step, local, members, "after")
    direct = [member.named for member in members if member.is_direct]
    if direct or not members:
        step.record_updated(direct)
    step.copies_back |= len(direct) < len(members) or any(step.models.is_loose(named.tensor) for named in direct)


def record_scaler(step: Step, scaler: Any, moment: str) -> None:
    settings = {
        "growth_factor": scaler.get_growth_factor(),
        "backoff_factor": scaler.get_backoff_factor(),
        "growth_interval": scaler.get_growth_interval(),
    }
    step.annotate(step.session.emit(Kind.scaler, "", moment, settings), "@scale", internals.current_scale(scaler))


def _groups(step: Step, optimizer: Optimizer) -> Iterator[tuple[str, dict[str, Any], list[_Member]]]:
    members = _members(
        step, [tensor for group in sharding.local_optimizer(optimizer).param_groups for tensor in group["params"]]
    )
    for index, group in enumerate(optimizer.param_groups):
        yield str(index), group, [member for tensor in group["params"] for member in members.get(id(tensor), ())]


def _members(step: Step, tensors: Sequence[torch.Tensor]) -> dict[int, list[_Member]]:
    """By the id of each of the optimizer's tensors."""
    parameters = step.parameters()
    own = {id(named.tensor) for named in parameters}
    found: dict[int, list[_Member]] = collections.defaultdict(list)
    if others := [tensor for tensor in tensors if id(tensor) not in own]:
        for named, part in zip(parameters, sharding.stepped_parts([named.tensor for named in parameters], others)):
            if part is not None:
                found[id(part.tensor)].append(_Member(named, part.tensor, part.cut))
        if step.meet([tensor for tensor in others if id(tensor) not in found]):
            parameters = step.parameters()
    for named in parameters:
        found[id(named.tensor)].append(_Member(named, named.tensor, named.cut))
    return {id(tensor): found[id(tensor)] for tensor in tensors}


def _state(optimizer: Optimizer, member: _Member) -> dict[Any, object]:
    # `state` is a defaultdict: indexing it would add an entry to the user's checkpoint.
    state = optimizer.state.get(member.stepped)
    return state if isinstance(state, dict) else {}


def _summarise_state(step: Step, optimizer: Optimizer, members: list[_Member], moment: str) -> None:
    """An optimizer that loses its state loses all of it, so the smallest parameter's stands for the rest."""
    trained = [member for member in members if member.named.tensor.requires_grad]
    if trained:
        member = min(trained, key=lambda each: each.stepped.numel())
        tensors = [value for value in _state(optimizer, member).values() if isinstance(value, torch.Tensor)]
        name = member.named.name
        step.session.annotate_later(step.record_total("state", tensors, moment), lambda: {"@parameter": name})


def _record_state(step: Step, kind: Kind, optimizer: Optimizer, member: _Member) -> None:
    for key, value in _state(optimizer, member).items():
        if isinstance(value, torch.Tensor):
            cut = member.cut if value.shape == member.stepped.shape else None
            step.record(kind, member.named.name, value, str(key), role=Role.probes, cut=cut)
        elif isinstance(value, (int, float)):
            step.session.emit(kind, member.named.name, str(key), {"@value": value})
