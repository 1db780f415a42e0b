"""The call of a cell: a model's, a loss's, an optimizer's or a whole step's."""

from __future__ import annotations

from types import FrameType

from mindspore import nn

from ..forward import is_loss
from . import cells, compiled, functional, internals, training
from .around import Arguments, Around
from .observer import Observer


def around_cell(observer: Observer, args: Arguments, frame: FrameType) -> Around:
    cell = args[0]
    # The cell inside a cast is called next, and its own output is the one to compare.
    if observer.is_blind or (cells.is_cast(cell) and not compiled.compiles_cells()):
        return None
    if isinstance(cell, cells.OPTIMIZERS):
        return (yield from training.around_optimizer(observer, args, frame))
    if not cells.is_scaffold(cell):
        return (yield from _around_module(observer, args, frame))
    if isinstance(cell, nn.TrainOneStepWithLossScaleCell):
        training.record_scaling_cell(observer, cell, "scale")
    if compiled.compiles_cells():
        yield from compiled.around_step(observer, cell, args, args[1:], frame)
    else:
        yield args
    if isinstance(cell, nn.TrainOneStepWithLossScaleCell):
        training.record_scaling_cell(observer, cell, "update")
    return None


def _around_module(observer: Observer, args: Arguments, frame: FrameType) -> Around:
    cell, given = args[0], args[1:]
    framework = observer.framework
    # A cell that is marked for gradients begins their graph inside the call, and knows that graph by its arguments.
    begins_graph = cell.requires_grad and internals.allows_gradients() and not internals.records_gradients()
    framework.will_differentiate = begins_graph
    fed = observer.before_module(cell, given, frame)
    hook = None
    if fed is not None and begins_graph and not compiled.compiles_cells():
        hook = cell.register_forward_pre_hook(lambda *_: fed)
    elif fed is not None:
        args = (cell, *fed)
    framework.will_differentiate = False
    result = None
    try:
        if is_loss(cell) and not framework.has_parameters(cell):
            result = yield from functional.around_loss_cell(observer, args, frame)
        elif framework.is_compiled(cell):
            if framework.children(cell) and observer.forward.running:
                compiled.explain(observer, framework.class_name(cell), "the calls inside it")
            with observer.blind():
                result = yield args
        else:
            result = yield args
    finally:
        if hook is not None:
            hook.remove()
        framework.will_differentiate = begins_graph
        observer.after_module(cell, result)
        framework.will_differentiate = False
    return None
