"""One optimizer step. Paddle clips and updates each parameter group in turn, inside `step` or `minimize`."""

from __future__ import annotations

from collections.abc import Sequence

from .. import backward, update
from ..names import Tensor
from ..step import Step
from ..update import Group, Member
from . import optimizers
from .optimizers import Optimizer, ParameterGroup


class Update:
    def __init__(self, step: Step, optimizer: Optimizer) -> None:
        self.optimizer = optimizer
        self._step = step
        self._groups = optimizers.groups(optimizer)
        step.meet([tensor for group in self._groups for tensor in group["params"] if not tensor.stop_gradient])
        self._names = {id(named.tensor): named for named in step.parameters()}
        self._waiting = [(group, self._members(group)) for group in self._groups]
        self._recorded = 0
        for group, members in self._waiting if step.detailed else ():
            self._record_clipping(group, members)
        self._label = update.begin(step, [member for _, members in self._waiting for member in members])

    def record_group(self, clipped: Sequence[tuple[Tensor, Tensor | None]]) -> None:
        """The next group, with its gradients as they are after clipping and before decay is added to them."""
        if not self._waiting:
            return
        group, members = self._waiting.pop(0)
        gradients = {id(parameter): gradient for parameter, gradient in clipped}
        alike: dict[tuple[tuple[str, float], ...], list[Member]] = {}
        for member in members:
            own = optimizers.own_settings(self.optimizer, group, member.named.tensor)
            alike.setdefault(own, []).append(member._replace(gradient=gradients.get(id(member.named.tensor))))
        shared = optimizers.shared_settings(self.optimizer, group)
        for own, members in alike.items():
            labels = (self._label, str(self._recorded))
            self._recorded += 1
            update.record_group(
                self._step, optimizers.class_name(self.optimizer), labels, Group({**shared, **dict(own)}, members)
            )

    def finish(self) -> None:
        update.after(self._step, [member for group in self._groups for member in self._members(group)])

    def _members(self, group: ParameterGroup) -> list[Member]:
        found = (self._names.get(id(tensor)) for tensor in group["params"])
        return [optimizers.member(self.optimizer, group, named, self._step.detailed) for named in found if named]

    def _record_clipping(self, group: ParameterGroup, members: Sequence[Member]) -> None:
        if (threshold := optimizers.clipping_threshold(self.optimizer, group)) is not None:
            found = ((member.named, optimizers.gradient(member.named.tensor)) for member in members)
            backward.record_clipping(self._step, [each for each in found if each[1] is not None], threshold)
