"""Receives the calls of PyTorch's hooks for one session, and hands each to the part that records it."""

from __future__ import annotations

import sys
from collections.abc import Mapping, Sequence
from types import FrameType
from typing import Any, Callable

import torch
from torch.optim import Optimizer

from ..._core import Kind, Role
from ..._session import Session
from . import backward, internals, pipelines, update
from .arguments import tensors_in
from .call import is_running
from .forward import Forward
from .step import Step


class Observer:
    def __init__(self, session: Session) -> None:
        self._session = session
        self._step = Step(session)
        self._forward = Forward(self._step)
        self._scale: torch.Tensor | None = None  # what a loss scaler has multiplied the coming backward's loss by
        self._optimizer_frame = 0  # of the outermost optimizer step that is running
        self._update_recorded = False
        self._calls_backward = False

    def settle(self) -> None:
        self._step.fingerprinter.settle()
        if self._step.steering is not None:
            self._step.steering.flush()

    def conclude(self) -> None:
        self._step.notice_update()

    def watch(self, name: str, value: object) -> None:
        if self._step.detailed and not internals.in_backward():
            for slot, tensor in tensors_in(value):
                self._step.record(Kind.watch, str(name), tensor, slot, role=Role.activation)

    def before_module(self, module: torch.nn.Module, args: tuple[object, ...], frame: FrameType) -> object:
        """Gives the arguments that the module is to get instead, or None."""
        self._forward.before(module, args, frame)
        fed, self._forward.fed_args = self._forward.fed_args, None
        return fed

    def after_module(self, module: torch.nn.Module, result: object) -> None:
        self._forward.after(module, result)

    def before_loss(self, target: torch.Tensor, shape: Sequence[int], trains: bool) -> torch.Tensor | None:
        steering = self._step.steering
        if steering is None or internals.in_backward():
            return None
        if self._forward.running:
            steering.note_inner_loss()
            return None
        return steering.target(target, shape, trains)

    def before_dropout(self, like: torch.Tensor, drop: Callable[[torch.Tensor], torch.Tensor]) -> torch.Tensor | None:
        return None if self._step.steering is None else self._step.steering.dropout(like, drop)

    def before_backward(self, args: Sequence[object], kwargs: Mapping[str, object]) -> backward.Pass | None:
        self._calls_backward = True
        return self._begin_backward(_tensors(_argument(args, kwargs, 0, "tensors")), None)

    def before_grad(self, args: Sequence[object], kwargs: Mapping[str, object]) -> backward.Pass | None:
        """Only a call that takes the parameters' gradients trains; others compute a penalty or a saliency map."""
        if pipelines.splits_backward(sys._getframe()):
            return self._begin_backward(_tensors(_argument(args, kwargs, 0, "outputs")), None, weights_later=True)
        inputs = _tensors(_argument(args, kwargs, 1, "inputs"))
        trains = inputs and all(isinstance(tensor, torch.nn.Parameter) for tensor in inputs)
        # With the graph kept, or beside a real backward, it only takes a gradient to log or to weigh a loss by.
        keeps_graph = _argument(args, kwargs, 3, "retain_graph") or _argument(args, kwargs, 4, "create_graph")
        if not trains or keeps_graph or self._calls_backward or kwargs.get("is_grads_batched"):
            return None
        return self._begin_backward(_tensors(_argument(args, kwargs, 0, "outputs")), inputs)

    def _begin_backward(
        self, losses: list[torch.Tensor], inputs: list[torch.Tensor] | None, weights_later: bool = False
    ) -> backward.Pass | None:
        # Reentrant checkpointing runs a backward inside the backward, and a compiler runs one on fake tensors.
        if internals.in_backward() or not losses or any(internals.is_wrapped(loss) for loss in losses):
            return None
        if self._step.steering is not None:
            self._step.steering.begin_backward()
        current, self._scale = backward.Pass(self._scale, inputs, weights_later=weights_later), None
        return backward.begin(self._step, self._forward, losses, current)

    def after_backward(self, current: backward.Pass | None, _args: object, result: Any) -> None:
        if current is not None:
            gradients = list(result.values()) if isinstance(result, Mapping) else result or ()
            backward.end(self._step, self._forward, current, gradients)

    def after_stage_reduced(self, _token: None, args: Sequence[Any], _result: object) -> None:
        backward.record_reduced(self._step, args[0].submod)

    def enter_optimizer(self, frame: FrameType) -> bool:
        """Says whether this is the outermost step: a subclass or a wrapper can run another inside its own."""
        if is_running(self._optimizer_frame, frame):
            return False
        self._optimizer_frame, self._update_recorded = id(frame), False
        return True

    def before_update(self, optimizer: Optimizer) -> None:
        if not self._update_recorded:  # L-BFGS calls its closure many times
            self._update_recorded = True
            # L-BFGS has more forward passes to come in this step.
            if self._step.steering is not None and not isinstance(optimizer, torch.optim.LBFGS):
                self._step.steering.begin_update()
            update.before(self._step, optimizer)
            self._step.has_optimizer = True

    def after_update(self, optimizer: Optimizer, frame: FrameType) -> None:
        if id(frame) != self._optimizer_frame:
            return
        self._optimizer_frame = 0
        update.after(self._step, optimizer)
        self._session.recorder.note_update()
        if not self._step.has_scaler and not internals.in_backward():
            self._session.flush()

    def after_scale(self, _token: None, args: Sequence[Any], _result: object) -> None:
        if args[0].is_enabled():
            self._scale = internals.current_scale(args[0])
            self._step.has_scaler = True
            if self._step.saw_forward:
                update.record_scaler(self._step, args[0], "scale")

    def after_scaler_update(self, _token: None, args: Sequence[Any], _result: object) -> None:
        if args[0].is_enabled():
            update.record_scaler(self._step, args[0], "update")
            self._step.has_optimizer = True
            self._session.recorder.note_update()
            self._session.flush()


def _argument(args: Sequence[object], kwargs: Mapping[str, object], position: int, name: str) -> object:
    return args[position] if position < len(args) else kwargs.get(name)


def _tensors(value: object) -> list[torch.Tensor]:
    if isinstance(value, Mapping):
        value = list(value.values())
    items: Sequence[Any] = value if isinstance(value, (list, tuple)) else [value]
    return list(items) if all(isinstance(item, torch.Tensor) for item in items) else []
