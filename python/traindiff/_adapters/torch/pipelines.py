"""What `torch.distributed.pipelining` does that is no ordinary forward or backward pass. Its private names are here."""

from __future__ import annotations

import sys
from collections.abc import Sequence
from types import FrameType
from typing import Any

from . import sharding

_STAGES = "torch.distributed.pipelining.stage"

# Its functions are a few calls above a module's hooks or `torch.autograd.grad`, with wrappers in between.
_NEAR = 12

# A fingerprint grows with its samples: that of 4,096 tokens, each taken for one, is over fifty times as large.
_MOST_SAMPLES = 256

_met: set[type] = set()


def new_stage_class() -> Any:
    """The class that reduces a stage's gradients, the first time that it is there to be seen; else None."""
    stage = getattr(sys.modules.get(_STAGES), "_PipelineStageBase", None)
    if stage is None or stage in _met:
        return None
    _met.add(stage)
    return stage if hasattr(stage, "perform_reduce_grad") else None


def infers_shapes(frame: FrameType) -> bool:
    """Before the first step, each stage runs once on made-up values."""
    return _caller(frame, ("_forward_metadata_inference", "_shape_inference")) is not None


def splits_backward(frame: FrameType) -> bool:
    """Zero-bubble schedules take the inputs' gradients first. The weights' come later, and repeat parts of that."""
    return _caller(frame, ("stage_backward_input",)) is not None


def group(frame: FrameType) -> tuple[int, ...]:
    """The ranks of the pipeline that is running a forward pass."""
    caller = _caller(frame, ("forward_one_chunk",))
    stage = None if caller is None else caller.f_locals.get("self")
    if stage is None:
        return ()
    return sharding.ranks_of(stage.group) or tuple(range(stage.group_size))


def _caller(frame: FrameType | None, functions: tuple[str, ...]) -> FrameType | None:
    if _STAGES not in sys.modules:
        return None
    for _ in range(_NEAR):
        if frame is None or frame.f_code.co_name in functions:
            return frame
        frame = frame.f_back
    return None


def possible_batch_sizes(shape: Sequence[int]) -> tuple[int, ...]:
    """A later stage can't tell [samples, tokens, width] from [tokens, samples, width]."""
    sizes = dict.fromkeys(shape[:2])
    return tuple(size for size in sizes if size <= _MOST_SAMPLES) or (min(sizes),)
