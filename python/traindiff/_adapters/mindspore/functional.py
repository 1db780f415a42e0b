"""Losses, for their targets, and dropout, for its masks."""

from __future__ import annotations

from types import FrameType

import mindspore

from ..names import Tensor
from . import cells
from .around import Arguments, Around
from .observer import Observer

# Each takes a prediction and then a target.
LOSSES = (
    "cross_entropy",
    "nll_loss",
    "mse_loss",
    "l1_loss",
    "smooth_l1_loss",
    "huber_loss",
    "kl_div",
    "binary_cross_entropy",
    "binary_cross_entropy_with_logits",
)
_TARGET_KEYWORDS = ("target", "labels", "label")


def around_loss(name: str, observer: Observer, args: Arguments, frame: FrameType) -> Around:
    if not observer.is_blind and not observer.in_loss:
        yield from _around_target(observer, name, args, 0, frame)


def around_loss_cell(observer: Observer, args: Arguments, frame: FrameType) -> Around:
    """Returns the cell's own result."""
    cell = args[0]
    name = type(cell).__name__
    if cells.is_built_in(cell.construct) or observer.framework.is_compiled(cell):
        return (yield from _around_target(observer, name, args, 1, frame))
    # A user's loss may shift or mask its labels before it calls a loss function, which then knows better.
    noted = observer.targets
    result = yield args
    for tensor in args[1:] if observer.targets == noted else ():
        if _is_target(observer, tensor):
            _note(observer, name, tensor)
    return result


def _around_target(observer: Observer, name: str, args: Arguments, first: int, frame: FrameType) -> Around:
    keywords = observer.framework.keyword_arguments(frame)
    keyword = next((key for key in _TARGET_KEYWORDS if key in keywords), None)
    target = args[first + 1] if len(args) > first + 1 else keywords.get(keyword or "")
    if not observer.in_loss and _is_target(observer, target):
        prediction = args[first] if len(args) > first else target
        fed = observer.before_loss(target, _shape(prediction, target), observer.framework.gradients_enabled())
        if fed is not None and keyword is not None:
            keywords[keyword] = fed
        elif fed is not None:
            args = (*args[: first + 1], fed, *args[first + 2 :])
        _note(observer, name, target if fed is None else fed)
    outer, observer.in_loss = observer.in_loss, True
    try:
        return (yield args)
    finally:
        observer.in_loss = outer


def _is_target(observer: Observer, value: object) -> bool:
    return isinstance(value, mindspore.Tensor) and observer.framework.is_data(value)


def _shape(prediction: Tensor, target: Tensor) -> tuple[int, ...]:
    """Fed sequences may be padded to another length than the run's own targets."""
    scores, own = tuple(getattr(prediction, "shape", ())), tuple(target.shape)
    return scores[:1] + scores[2:] if len(scores) == len(own) + 1 > 1 else own


def _note(observer: Observer, name: str, target: Tensor) -> None:
    observer.targets += 1
    if observer.framework.gradients_enabled():
        observer.forward.note_target(name, target)


def around_dropout(observer: Observer, args: Arguments, _frame: FrameType) -> Around:
    """The operator draws its own mask in any case, so that a run which only keeps masks has the same bits."""
    operator, values = args[:2]
    stays = operator.keep_prob if len(args) == 2 else 1 - args[2]
    if observer.is_blind or not 0 < stays < 1:
        return None
    observer.framework.dropouts += 1
    steering = observer.step.steering
    if steering is None or not steering.handles_masks:
        return None
    output, drawn = yield args
    # On Ascend the mask is packed into bits, and only the output shows it.
    own = drawn.asnumpy() != 0 if drawn.shape == values.shape else (output.asnumpy() != 0) | (values.asnumpy() == 0)
    mask = steering.mask(mindspore.Tensor(own)).asnumpy()
    if (mask == own).all():
        return None
    return values * observer.framework.values.from_array(mask / stays, values), drawn
