"""The state that MindSpore's handlers share in one session."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator

from ..._session import Session
from .. import observer
from ..names import Tensor
from ..process import describe_process
from ..step import Step
from . import internals
from .datasets import ForwardWithEpochs
from .framework import MindSpore
from .process import find_group


class Observer(observer.Observer):
    def __init__(self, session: Session) -> None:
        session.group = find_group() or session.group
        self.framework = MindSpore(distributed=session.group is not None and session.group.world_size > 1)
        describe_process(session, self.framework)
        step = Step(session, self.framework)
        super().__init__(step, ForwardWithEpochs(step))
        self.output: object = None  # of the function whose gradients are about to be taken
        self.scale: float | None = None  # what a loss scaler has multiplied that by
        self.held: dict[int, Tensor] = {}  # the sum of this step's gradients so far, by the id of each weight
        self.in_loss = False
        self.targets = 0  # how many have been noted
        self.has_explained = False  # what compiled code hides
        self._busy = 0

    @property
    def is_blind(self) -> bool:
        """Inside an optimizer, a backward pass or compiled code, calls are not the model's forward pass."""
        return self._busy > 0 or internals.is_tracing()

    @contextlib.contextmanager
    def blind(self) -> Iterator[None]:
        self._busy += 1
        try:
            yield
        finally:
            self._busy -= 1
