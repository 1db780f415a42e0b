"""One call of a module, while it runs."""

from __future__ import annotations

from types import FrameType

import torch
from torch.nn import Module

from ..._session import Attributes
from ..attributes import scalars
from . import graph, internals
from .models import Place, join, unwrapped

Tensors = list[tuple[str, torch.Tensor]]  # each with its slot


class Call:
    __slots__ = (
        "children", "first_node", "frame", "id", "inputs", "lazy", "module", "name", "opaque", "place", "recomputed",
        "repeats",
    )  # fmt: skip

    def __init__(self, module: Module, frame: FrameType, place: Place | None, opaque: bool) -> None:
        self.module = module
        self.frame = id(frame)
        self.place = place
        self.name = "" if place is None else join(place.model.prefix or "", place.path)
        self.opaque = opaque  # calls inside it are not recorded
        self.id = 0  # 0: it is not recorded itself
        self.repeats = 0  # unrecorded calls of the same module that are running inside it
        self.recomputed = False
        self.lazy = False
        self.first_node = internals.next_sequence_number()
        self.children: list[int] = []  # where each child's sequence numbers start and end
        self.inputs: dict[graph.Edge, graph.Source] = {}

    def describe(self, inputs: Tensors, depth: int) -> Attributes:
        module = unwrapped(self.module)
        attributes = scalars(vars(module))
        attributes.pop("training", None)
        attributes["@class"] = type(module).__name__
        attributes["@depth"] = depth
        attributes["@training"] = module.training
        attributes["@gradients"] = torch.is_grad_enabled()
        if self.opaque and internals.children(module):
            attributes["@opaque"] = True
        precision = _precision(module, inputs[0][1].device.type) if inputs else None
        if precision is not None:
            attributes["@precision"] = precision
        return attributes

    def note_edges(self, inputs: Tensors) -> None:
        """Remember where the inputs' gradients go, before the call can change the inputs in place."""
        for slot, tensor in inputs:
            for edge in graph.edges(tensor):
                self.inputs.setdefault(edge, graph.Source(slot, tensor.shape))


def is_running(frame_id: int, frame: FrameType | None) -> bool:
    """Whether a frame, known by its id, is among the callers of `frame`."""
    while frame is not None:
        frame = frame.f_back
        if id(frame) == frame_id:
            return True
    return False


def _precision(module: Module, device_type: str) -> str | None:
    """The precision that matrix products may drop to, where the tensors' own types don't show it."""
    if torch.amp.is_autocast_available(device_type) and torch.is_autocast_enabled(device_type):
        return str(torch.get_autocast_dtype(device_type)).rpartition(".")[2]
    if device_type != "cuda":
        return None
    # cuDNN may use TF32 by default and matrix products may not, so only a module with a kernel or a state is suspect.
    in_cudnn = any(hasattr(each, "kernel_size") or isinstance(each, torch.nn.RNNBase) for each in module.modules())
    return (
        "tf32" if internals.allows_tf32(in_cudnn=False) or (in_cudnn and internals.allows_tf32(in_cudnn=True)) else None
    )
