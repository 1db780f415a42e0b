"""Receives the calls of PaddlePaddle's hooks for one session, and hands each to the part that records it."""

from __future__ import annotations

from collections.abc import Sequence
from types import FrameType
from typing import Any, Callable

import paddle

from ..._session import Group, Session
from .. import backward, forward, observer, update
from ..names import Module, Tensor, Tensors
from ..process import describe_process
from ..step import Step
from . import optimizers
from .framework import PADDLE
from .optimizers import Optimizer
from .update import Update


class Forward(forward.Forward):
    given: Sequence[tuple[str, Tensor]] = ()  # the targets of the last hand-written loss layer

    def _is_ignored(self, module: Module, inputs: Tensors, frame: FrameType) -> bool:
        """Recomputation runs layers during the backward pass."""
        return self.listening or PADDLE.is_data_worker()

    def _note_loss_targets(self, module: Module, inputs: Tensors) -> None:
        """A hand-written loss may call no function that is seen."""
        trains = any(not tensor.stop_gradient for _, tensor in inputs)
        own = not type(module).__module__.startswith("paddle.")
        targets = [tensor for _, tensor in inputs if tensor.stop_gradient]
        if trains and own and forward.is_loss(module):
            self.given = [(type(module).__name__, target) for target in targets]


class Observer(observer.Observer):
    forward: Forward

    def __init__(self, session: Session) -> None:
        join_group(session)
        describe_process(session, PADDLE)
        step = Step(session, PADDLE)
        super().__init__(step, Forward(step))
        self._scale: Tensor | None = None  # what a loss scaler has multiplied the coming backward's loss by
        self._ran_compiled = False  # a compiled function, at top level and since the last backward pass
        self._update: Update | None = None
        self._fed_masks: dict[int, Tensor] = {}  # by the state of the generators after their draw

    def before_compiled(self) -> None:
        self._ran_compiled |= not self.forward.running and PADDLE.gradients_enabled()

    def before_loss_function(self, name: str, scores: Tensor, target: Tensor, shape: Sequence[int]) -> Tensor | None:
        if self.forward.listening or not target.stop_gradient:
            return None
        trains = not scores.stop_gradient and PADDLE.gradients_enabled()
        if trains:
            self._notice_hidden_forward()
        fed = self.before_loss(target, shape, trains)
        if trains:
            self.forward.note_target(name, target if fed is None else fed)
        return fed

    def before_dropout(self, like: Tensor, drop: Callable[[Tensor], Tensor]) -> Tensor | None:
        """The mask to apply, or None if the dropout itself is about to draw the right one."""
        steering = self.step.steering
        if steering is None or not steering.handles_masks:
            return None
        state = paddle.get_rng_state()
        own = drop(paddle.ones_like(like)) != 0
        key = self.step.generators.state()
        # Recomputation puts the generator back before it runs a forward again, so the state tells which mask it is.
        mask = self._fed_masks.get(key, own) if self.forward.listening else steering.mask(own)
        if mask is own or bool((mask == own).all()):
            paddle.set_rng_state(state)
            return None
        self._fed_masks[key] = mask
        return mask

    def before_backward(self, losses: Sequence[Tensor]) -> bool:
        """Says whether this is the outermost pass: recomputation runs another inside it."""
        step = self.step
        if self.forward.listening:
            return False
        self._notice_hidden_forward()
        if step.steering is not None:
            step.steering.begin_backward()
        given, self.forward.given = self.forward.given, ()
        for name, target in () if self.forward.loss_targets.get(step.session.micro_batch) else given:
            self.forward.note_target(name, target)
        backward.begin(step, self.forward, losses, self._scale, self._gradients() if step.detailed else ())
        return True

    def after_backward(self, finished: bool) -> None:
        backward.end(self.step, self.forward, self._gradients() if finished else None, self._scale)
        self._scale, self._ran_compiled = None, False

    def _notice_hidden_forward(self) -> None:
        """After a forward in a compiled function or without layers, the loss is the first sign of a new step."""
        step = self.step
        if not step.micro_batch_open and (self._ran_compiled or not step.saw_forward):
            trained = [named.tensor for named in step.parameters() if not named.tensor.stop_gradient]
            step.end_if_updated()
            step.enter_micro_batch(None)
            step.meet(trained)

    def _gradients(self) -> backward.Gradients:
        found = ((named, optimizers.gradient(named.tensor)) for named in self.step.parameters())
        return [(named, gradient) for named, gradient in found if gradient is not None]

    def before_update(self, optimizer: Optimizer) -> bool:
        """Says whether this step is recorded: a subclass or a wrapper can run another inside its own."""
        if self._update is not None or optimizers.skips(optimizer):
            return False
        if self.step.steering is not None:
            self.step.steering.begin_update()
        self._update = Update(self.step, optimizer)
        return True

    def after_clipping(self, optimizer: Optimizer, gradients: Sequence[tuple[Tensor, Tensor | None]]) -> None:
        if self._update is not None and self._update.optimizer is optimizer:
            self._update.record_group(gradients)

    def after_update(self, finished: bool) -> None:
        current, self._update = self._update, None
        self._fed_masks.clear()
        if current is not None and finished:
            current.finish()
            if not self.step.has_scaler:
                self.step.session.flush()

    def after_scaler(self, scaler: Any, moment: str) -> None:
        if not scaler.is_enable():
            return
        if moment == "scale":
            self._scale = scaler._scale
        policy = (scaler.get_incr_ratio(), scaler.get_decr_ratio(), scaler.get_incr_every_n_steps())
        update.record_scaler(self.step, moment, scaler._scale, *policy)


def join_group(session: Session) -> None:
    if PADDLE.is_distributed():
        session.group = Group(paddle.distributed.get_rank(), paddle.distributed.get_world_size(), "")
