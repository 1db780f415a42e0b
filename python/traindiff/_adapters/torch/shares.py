"""What one backward pass makes for a parameter that accumulates in `main_grad`.

Autograd always adds to `grad`. The user's code fills `main_grad`, and only this share shows whether that adds too.
"""

from __future__ import annotations

import functools
from collections.abc import Iterable

import torch
from torch.utils.hooks import RemovableHandle

from ..._core import Kind, Role
from ..names import Named
from ..step import Step
from .guard import guarded


class Shares:
    def __init__(self, step: Step) -> None:
        self._step = step
        self._handles: list[RemovableHandle] = []

    def listen(self, held: Iterable[tuple[Named, torch.Tensor]]) -> None:
        for named, gradient in held if self._step.detailed else ():
            tensor = named.tensor
            if type(tensor) is torch.nn.Parameter and tensor.requires_grad and gradient is not tensor.grad:
                hook = functools.partial(guarded, self._step.session, self._record, named)
                self._handles.append(torch.Tensor.register_hook(tensor, hook))  # type: ignore[no-untyped-call]

    def stop(self) -> None:
        while self._handles:
            self._handles.pop().remove()

    def _record(self, named: Named, share: torch.Tensor | None) -> None:
        taken = None if share is None else self._step.fingerprinter.take(share, Role.parameter, 0, named.shard)
        if taken is not None:
            # A kernel that adds to `main_grad` itself may hand autograd memory that it never wrote.
            taken.mark_as_data()
            self._step.session.emit(Kind.gradient, named.name, "share", None, taken)
