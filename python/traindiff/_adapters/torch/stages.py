"""Tells a pipeline's later stage, which is given another's output, from a model that is given a batch."""

from __future__ import annotations

from types import FrameType

import torch

from ..models import Model, Place
from ..names import Tensors
from . import pipelines


class Stages:
    def __init__(self) -> None:
        self._first: tuple[Model, str] | None = None  # the call that began the micro-batch
        self._began_received = False

    def enter(self, place: Place, inputs: Tensors, frame: FrameType, is_open: bool) -> tuple[Tensors, bool]:
        """For a top-level call: the inputs that may have come from another stage, and whether it begins a micro-batch.

        A pipeline runs several micro-batches, and a rank several stages, with no backward pass in between.
        """
        model = place.model
        model.pipeline_group = model.pipeline_group or pipelines.group(frame)
        floats = [(slot, tensor) for slot, tensor in inputs if _may_be_activation(tensor)]
        leaves = [(slot, tensor) for slot, tensor in floats if tensor.requires_grad and tensor.grad_fn is None]
        continues = any(tensor.grad_fn is not None for _, tensor in floats)
        again = self._first == (model, place.path)
        other_stage = self._first is not None and self._first[0] is not model and self._is_staged(model)
        apart = not continues and (again or other_stage or (bool(leaves) and not self._began_received))
        if is_open and not apart and not (again and not place.path):
            return [], False
        if torch.is_grad_enabled():
            # A hand-written receive may be a function with a backward of its own.
            received = [(slot, tensor) for slot, tensor in floats if tensor.requires_grad]
        else:
            received = floats[:1] if model.is_later_stage else []
        model.is_later_stage |= bool(received)
        self._first, self._began_received = (model, place.path), bool(received)
        return received, apart

    def _is_staged(self, model: Model) -> bool:
        return self._began_received or model.is_later_stage or bool(model.pipeline_group)


def _may_be_activation(tensor: torch.Tensor) -> bool:
    return (
        tensor.is_floating_point()
        and not tensor.is_nested
        and tensor.dim() > 1
        and not isinstance(tensor, torch.nn.Parameter)
    )
