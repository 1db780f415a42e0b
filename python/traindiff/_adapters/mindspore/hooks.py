"""Where MindSpore calls us. It has no global hooks, so its functions are wrapped. They do nothing with no session."""

from __future__ import annotations

import functools

import mindspore
from mindspore import amp, mint, nn, ops

from ..._session import Session
from ..guard import notify
from . import calls, compiled, datasets, functional, internals, process, training
from .around import wrap
from .observer import Observer


def install() -> None:
    if process.is_scheduler():
        return
    observe = functools.partial(wrap, Observer)
    observe(nn.Cell, "__call__", calls.around_cell)
    observe(*internals.JIT, compiled.around_jit)
    internals.decorate_other_captures(compiled.observing)
    observe(*internals.FORWARD, training.around_forward)
    observe(*internals.BACKWARD, training.around_backward)
    for scaler in (amp.DynamicLossScaler, amp.StaticLossScaler):
        observe(scaler, "scale", training.around_scale)
        observe(scaler, "adjust", training.around_adjust)
    for name in ("clip_by_global_norm", "clip_by_norm"):
        observe(ops, name, training.around_clipping)
    for name in functional.LOSSES:
        for namespace in (ops, mint.nn.functional):
            observe(namespace, name, functools.partial(functional.around_loss, name))
    observe(internals.DATASET_ITERATOR, "__next__", datasets.around_next)
    source = mindspore.dataset.GeneratorDataset
    if hasattr(source, "prepare_multiprocessing"):
        source.prepare_multiprocessing = datasets.noting_orders(source.prepare_multiprocessing)
    for operator in internals.dropout_operators():
        observe(operator, "__call__", functional.around_dropout)


def begin(_session: Session) -> None:
    """The process group is read when the first cell runs, which is after the script has joined it."""


def watch(name: str, tensor: object) -> None:
    items = tensor.values() if isinstance(tensor, dict) else tensor if isinstance(tensor, (list, tuple)) else [tensor]
    if any(isinstance(item, mindspore.Tensor) for item in items):
        notify(Observer, Observer.watch, name, tensor)
