"""Dropout masks and generators' states, which only PyTorch's recorder can both read and put back."""

from __future__ import annotations

from typing import Callable

import torch

from ..._session import Session
from .. import steering
from ..framework import Framework
from ..models import Place
from ..names import Named, Tensor, Tensors
from . import internals, raw

_HOST = torch.device("cpu")


class Steering(steering.Steering):
    def __init__(self, session: Session, framework: Framework) -> None:
        super().__init__(session, framework)
        self._fed_masks: dict[tuple[int, torch.Size], torch.Tensor] = {}  # by the generator's state, in this step

    def _begin_step(self, step: int) -> None:
        super()._begin_step(step)
        self._fed_masks.clear()

    def begin_forward(self, inputs: Tensors, gradients: bool) -> None:
        """Draws that no function of ours sees, as in fused attention, follow from the generators' states."""
        super().begin_forward(inputs, gradients)
        if self._mode is None or self._feeder is None:
            return
        with self._moment():
            for device in _devices(inputs):
                kept, own = self._feeder.generator_state(self._mode, device.type), raw.generator_state(device)
                if kept and own is not None and len(kept) == own.numel():
                    raw.set_generator_state(device, torch.frombuffer(kept, dtype=torch.uint8))

    def batch(self, place: Place, inputs: Tensors) -> dict[str, Tensor]:
        fed = super().batch(place, inputs)
        with self._moment():
            for device in _devices(inputs) if self._mode is not None and self._keeper.wants("masks") else ():
                if (state := raw.generator_state(device)) is not None:
                    self._keep("masks", f"generator/{self._mode}/{device.type}", state)
        return fed

    def dropout(self, like: torch.Tensor, drop: Callable[[torch.Tensor], torch.Tensor]) -> torch.Tensor | None:
        """The mask to apply, or None if the dropout itself is about to draw the right one."""
        if not self.handles_masks:
            return None
        with self._moment():
            values, state = raw.plain(like), raw.generator_state(like.device)
            if values is None or state is None or values.shape != like.shape:
                return None
            key = (hash(self._values.read(Named("", state))), like.shape)
            # Checkpointing puts the generator back before it runs a forward again, so the state tells which mask it is.
            if internals.in_backward() and key not in self._fed_masks:
                return None
            own = drop(torch.ones_like(values)) != 0
            if internals.in_backward():
                return self._fed_masks[key]
            mask: torch.Tensor = self.mask(own)
            if mask is own or torch.equal(mask, own):
                raw.set_generator_state(like.device, state)
                return None
            self._fed_masks[key] = mask
        return mask


def _devices(inputs: Tensors) -> list[torch.device]:
    return list({device.type: device for device in (_HOST, *(tensor.device for _, tensor in inputs))}.values())
