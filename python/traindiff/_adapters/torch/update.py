"""A PyTorch optimizer's parameter groups, as the shared code takes them."""

from __future__ import annotations

import collections
from collections.abc import Sequence

import torch
from torch.optim import Optimizer

from ..names import Holding, Named
from ..update import Group, Member
from . import sharding
from .step import Step


def groups(step: Step, optimizer: Optimizer) -> list[Group]:
    parts = _parts(step, [tensor for group in optimizer.param_groups for tensor in group["params"]])
    states = sharding.local_optimizer(optimizer).state

    def member(named: Named, part: Holding) -> Member:
        # `state` is a defaultdict: indexing it would add an entry to the user's checkpoint.
        state = states.get(part.tensor)
        gradient = sharding.gradient(part.tensor, at_optimizer=True)
        return Member(named, part.tensor, gradient, state if isinstance(state, dict) else {}, part.cut)

    return [
        Group(
            {key: value for key, value in group.items() if key != "params"},
            [member(*found) for tensor in group["params"] for found in parts[id(tensor)]],
        )
        for group in optimizer.param_groups
    ]


def _parts(step: Step, tensors: Sequence[torch.Tensor]) -> dict[int, list[tuple[Named, Holding]]]:
    """By the id of each of the optimizer's tensors, the parameters that it is or holds."""
    parameters = step.parameters()
    own = {id(named.tensor) for named in parameters}
    found: dict[int, list[tuple[Named, Holding]]] = collections.defaultdict(list)
    if others := [tensor for tensor in tensors if id(tensor) not in own]:
        for named, part in zip(parameters, sharding.stepped_parts([named.tensor for named in parameters], others)):
            if part is not None:
                found[id(part.tensor)].append((named, part))
        if step.meet([tensor for tensor in others if id(tensor) not in found]):
            parameters = step.parameters()
    for named in parameters:
        found[id(named.tensor)].append((named, Holding(named.tensor, named.cut)))
    return found
