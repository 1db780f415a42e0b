"""A compiled optimizer's step. TorchDynamo traces the frame that runs the hooks, and so drops ours."""

from __future__ import annotations

from types import CodeType, FrameType
from typing import Callable

import torch

# Every optimizer's step runs inside a function with this code, or inside TorchDynamo's version of it.
_STEP = torch.optim.Optimizer.profile_hook_step(lambda: None).__code__


def is_step(code: CodeType) -> bool:
    return code.co_name == _STEP.co_name and code.co_filename == _STEP.co_filename


def running_step(frame: FrameType | None) -> FrameType | None:
    """The outermost one whose hooks were dropped. None also if one around it runs them."""
    found = None
    while frame is not None:
        if is_step(frame.f_code):
            found = frame
        frame = frame.f_back
    return None if found is None or found.f_code is _STEP else found


class _Ending:
    def __init__(self, callback: Callable[[], None]) -> None:
        self._callback = callback

    def __del__(self) -> None:
        self._callback()


def at_end(frame: FrameType, callback: Callable[[], None]) -> None:
    """A frame drops its variables as it returns. Nothing else tells, since no graph runs after the update."""
    frame.f_locals["<traindiff>"] = _Ending(callback)
