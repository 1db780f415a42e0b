"""One call of a module, while it runs."""

from __future__ import annotations

from types import FrameType

from .models import Place
from .names import Module


class Call:
    __slots__ = ("event", "frame", "id", "inputs", "module", "name", "opaque", "place", "repeats")

    def __init__(self, module: Module, frame: FrameType, place: Place | None, opaque: bool) -> None:
        self.module = module
        self.frame = id(frame)
        self.place = place
        self.name = "" if place is None else place.name
        self.opaque = opaque  # calls inside it are not recorded
        self.id = 0  # 0: it is not recorded itself
        self.event = 0  # the one with which it was recorded
        self.repeats = 0  # unrecorded calls of the same module that are running inside it
        self.inputs: set[int] = set()  # the ids of its tensor arguments


def is_running(frame_id: int, frame: FrameType | None) -> bool:
    """Whether a frame, known by its id, is among the callers of `frame`."""
    while frame is not None:
        frame = frame.f_back
        if id(frame) == frame_id:
            return True
    return False
