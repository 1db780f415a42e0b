"""Graph mode and `jit`: what can be seen from outside of a step, or of a part of one, that is compiled as a whole."""

from __future__ import annotations

import functools
import inspect
import os
import sys
from collections.abc import Sequence
from types import FrameType, FunctionType, MethodType
from typing import Any, Callable

import mindspore
from mindspore import nn

from ..._core import Kind
from ..._session import Value
from .. import update
from ..arguments import tensors_in
from ..names import Module, Tensor
from . import internals, optimizers, training
from .around import Arguments, Around, surround
from .observer import Observer
from .reach import Reach


def compiles_cells() -> bool:
    return internals.in_graph_mode() and os.environ.get("MS_JIT") != "0"


def explain(observer: Observer, name: str, hidden: str) -> None:
    if not observer.has_explained and observer.step.session.rank == 0:
        observer.has_explained = True
        # In graph mode, MS_JIT=0 sends MindSpore's own gradient functions into an endless recursion.
        remedy = "use mode=PYNATIVE_MODE" if internals.in_graph_mode() else "run with MS_JIT=0 in the environment"
        sys.stderr.write(
            f"traindiff: MindSpore compiles `{name}`, which hides {hidden}. Batches, the loss and weights are "
            f"recorded. To see the rest, {remedy}.\n"
        )


def around_jit(observer: Observer, args: Arguments, frame: FrameType) -> Around:
    """The default mode of capture, from the source, runs every function through an executor."""
    yield from _around_function(args[0].fn, 1, observer, args, frame)


def observing(decorate: Callable[..., Any]) -> Callable[..., Any]:
    """The modes "bytecode" and "trace" have no executor, so what their decorator returns is wrapped."""

    @functools.wraps(decorate)
    def wrapper(*args: object) -> object:
        function, product = args[-1], decorate(*args)
        if not isinstance(function, FunctionType) or product is function:
            return product
        return surround(Observer, product, functools.partial(_around_function, function, 0))

    return wrapper


def _around_function(
    function: FunctionType, first: int, observer: Observer, args: Arguments, frame: FrameType
) -> Around:
    """`args[first:]` are the function's own."""
    if observer.is_blind:
        return
    given = args[first:]
    if observer.forward.running:
        with observer.blind():
            yield args
    elif given and not isinstance(given[0], mindspore.Tensor) and hasattr(type(given[0]), function.__name__):
        yield from around_step(observer, MethodType(function, given[0]), args, given[1:], frame)
    else:
        yield from around_step(observer, function, args, given, frame)


def around_step(observer: Observer, callee: object, args: Arguments, given: Arguments, frame: FrameType) -> Around:
    """`given` is the end of `args`: the model's inputs, and then the targets."""
    step = observer.step
    reach = Reach(observer.framework, callee)
    trains = reach.differentiates or bool(reach.optimizers)
    if reach.models or reach.optimizers:
        hidden = "the calls inside it" + (", the gradients and the optimizer's state" if reach.optimizers else "")
        explain(observer, getattr(callee, "__name__", type(callee).__name__), hidden)
    if reach.models:
        fed = _record_forward(observer, reach, given, trains, frame)
        args = (*args[: len(args) - len(given)], *fed)
    with observer.blind():
        settings = [optimizers.groups(optimizer) for optimizer in reach.optimizers]
        result = yield args
    if reach.models and trains:
        _record_backward(observer, reach, result)
    # A cell with a loss scale returns whether it overflowed, and then it has not called its optimizer.
    if isinstance(callee, nn.TrainOneStepWithLossScaleCell) and isinstance(result, tuple) and result[1]:
        return
    for optimizer, groups in zip(reach.optimizers, settings):
        _record_update(observer, optimizer, groups)
    if reach.optimizers and not step.has_scaler:
        step.session.flush()


def _record_forward(observer: Observer, reach: Reach, given: Arguments, trains: bool, frame: FrameType) -> Arguments:
    """Of several models, the first that the code names is taken to get the batch. Gives the arguments to use."""
    framework, step, model = observer.framework, observer.step, reach.models[0]
    count = _required_arguments(framework.unwrapped(model))
    framework.will_differentiate, framework.compiling = trains, True
    try:
        inputs = observer.before_module(model, given[:count], frame) or given[:count]
        observer.after_module(model, None)
        gradients = framework.gradients_enabled()
        for other in reach.models[1:]:
            if (place := step.models.place(other) or step.models.adopt(other)) is not None:
                step.use(place.model, gradients)
    finally:
        framework.will_differentiate = framework.compiling = False
    rest = list(given[count:])
    for index, target in enumerate(rest):
        if isinstance(target, mindspore.Tensor) and target.ndim > 0 and framework.is_data(target):
            fed = observer.before_loss(target, target.shape, gradients)
            rest[index] = target if fed is None else fed
            if gradients:
                observer.forward.note_target("compiled", rest[index])
    if reach.losses and step.detailed:
        described: dict[str, Value] = {"@class": type(reach.losses[0]).__name__}
        observer.forward.loss_settings = {**framework.settings(reach.losses[0]), **described}
    return (*inputs, *rest)


def _required_arguments(model: Module) -> int:
    parameters = inspect.signature(model.construct).parameters.values()
    if any(each.kind is each.VAR_POSITIONAL for each in parameters):
        return sys.maxsize
    return max(1, sum(each.default is each.empty and each.kind is not each.VAR_KEYWORD for each in parameters))


def _record_backward(observer: Observer, reach: Reach, result: object) -> None:
    weights = reach.weights or [weight for optimizer in reach.optimizers for weight in optimizer.parameters]
    weights = weights or reach.models[0].trainable_params()
    gradients = _gradients_in(result, weights)
    others = [each for each in (result if isinstance(result, (list, tuple)) else [result]) if each is not gradients]
    tensors = [] if result is gradients else [tensor for _, tensor in tensors_in(observer.framework, others)]
    losses = [tensor for tensor in tensors if tensor.size == 1 and observer.framework.is_floating(tensor)][:1]
    scale = training.begin_backward(observer, losses, weights, 1.0)
    if gradients is None:
        observer.step.session.emit(Kind.total, "hidden", "gradients")
    training.end_backward(observer, weights, gradients, scale)


def _gradients_in(result: object, weights: Sequence[Tensor]) -> Sequence[Tensor] | None:
    if not isinstance(result, (list, tuple)):
        return None
    if [getattr(each, "shape", None) for each in result] == [weight.shape for weight in weights]:
        return result
    return next((found for each in reversed(result) if (found := _gradients_in(each, weights)) is not None), None)


def _record_update(observer: Observer, optimizer: Module, groups: Sequence[optimizers.Group]) -> None:
    step = observer.step
    step.meet(list(optimizer.parameters))
    if step.steering is not None:
        step.steering.begin_update()
    # A member with no gradient would say that it has none.
    update.before(step, optimizers.class_name(optimizer), [update.Group(group.settings, []) for group in groups])
    stepped = {id(parameter) for parameter in optimizer.parameters}
    step.record_updated([named for named in step.parameters() if id(named.tensor) in stepped])
    step.session.recorder.note_update()
