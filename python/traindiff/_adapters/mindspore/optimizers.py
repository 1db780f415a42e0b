"""Reads both families of optimizers: `nn`'s, and those of `mint.optim` and `experimental.optim`."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import mindspore
from mindspore import nn

from ..names import Tensor
from . import internals
from .cells import is_built_in
from .values import number

Optimizer = Any
Settings = dict[str, object]

_SETTINGS = {
    "beta1": "betas.0",
    "beta2": "betas.1",
    "eps": "eps",
    "epsilon": "eps",
    "momentum": "momentum",
    "dampening": "dampening",
    "nesterov": "nesterov",
    "use_nesterov": "nesterov",
    "use_amsgrad": "amsgrad",
    "decay": "alpha",
    "rho": "rho",
    "centered": "centered",
}
_STATES = {
    "moment1": "exp_avg",
    "moments1": "exp_avg",
    "moment2": "exp_avg_sq",
    "moments2": "exp_avg_sq",
    "vhat": "max_exp_avg_sq",
    "accum": "momentum_buffer",
    "moments": "momentum_buffer",
    "moment": "momentum_buffer",
    "momentum_buf": "momentum_buffer",
    "ms": "square_avg",
    "mean_square": "square_avg",
    "mg": "grad_avg",
    "mean_grad": "grad_avg",
}
# States that MindSpore always allocates, with the setting without which PyTorch has none.
_NEEDS = {"momentum_buffer": "momentum", "max_exp_avg_sq": "amsgrad", "grad_avg": "centered"}


class Group(NamedTuple):
    settings: Settings
    indices: Sequence[int]  # into the optimizer's parameters, and so into its gradients


def class_name(optimizer: Optimizer) -> str:
    kind = type(optimizer)
    if not is_built_in(kind):
        return kind.__name__
    package = kind.__module__.rpartition(".")[0].replace("nn.optim", "nn")
    return f"{package}.{kind.__name__}"


def loss_scale(optimizer: Optimizer) -> float | None:
    """What it divides the gradients by."""
    return float(optimizer.loss_scale) if getattr(optimizer, "need_scale", False) else None


def groups(optimizer: Optimizer) -> list[Group]:
    """With the settings that the coming update will use."""
    if not isinstance(optimizer, nn.Optimizer):
        starts = optimizer.group_start_id
        return [
            Group(_given(group), range(start, end))
            for group, start, end in zip(optimizer.param_groups, starts, starts[1:])
        ]
    shared = {key: number(getattr(optimizer, name)) for name, key in _SETTINGS.items() if hasattr(optimizer, name)}
    rates = _for_each(optimizer, optimizer.learning_rate, optimizer.is_group_lr)
    decays = _for_each(optimizer, optimizer.weight_decay, optimizer.is_group)
    found: dict[tuple[object, object], list[int]] = {}
    for index, (rate, decay, decays_at_all) in enumerate(zip(rates, decays, optimizer.decay_flags)):
        found.setdefault((rate, decay if decays_at_all else 0.0), []).append(index)
    # An optimizer with a loss scale keeps its decay multiplied by it.
    scale = optimizer.loss_scale
    return [
        Group({**shared, "lr": rate, "weight_decay": decay / scale if isinstance(decay, float) else decay}, indices)
        for (rate, decay), indices in found.items()
    ]


def _given(group: dict[str, object]) -> Settings:
    settings = {key: number(value) for key, value in group.items() if key != "params"}
    if "lr_float" in settings:  # mint's SGD updates by this copy
        settings["lr"] = settings.pop("lr_float")
    return settings


def _for_each(optimizer: Optimizer, setting: Any, varies: bool) -> list[object]:
    given = list(setting) if varies else [setting] * len(optimizer.parameters)
    distinct = {id(each): each for each in given}
    values = {key: _in_effect(each, optimizer.global_step) for key, each in distinct.items()}
    return [values[id(each)] for each in given]


def _in_effect(setting: Any, global_step: Tensor) -> object:
    if not isinstance(setting, nn.Cell):
        return number(setting)
    held = list(setting.get_parameters())
    if not held:
        with internals.no_grad():
            return number(setting.construct(global_step))
    if not is_built_in(type(setting)):
        return None  # calling it might advance a counter of its own
    table, step = held[0].asnumpy(), int(global_step.asnumpy().item())
    return number(held[0]) if table.ndim == 0 else float(str(table[step])) if step < len(table) else None


def states(optimizer: Optimizer, group: Group) -> Iterator[dict[str, object]]:
    """For each of the group's parameters."""
    parameters = optimizer.parameters
    columns = {}
    for name, column in {**vars(optimizer), **internals.parameter_tuples(optimizer)}.items():
        if isinstance(column, mindspore.ParameterTuple) and len(column) == len(parameters) and name != "stat":
            key = "sum" if name == "accum" and isinstance(optimizer, nn.Adagrad) else _STATES.get(name, name)
            if column[0] is not parameters[0] and (key not in _NEEDS or group.settings.get(_NEEDS[key])):
                columns[key] = column
    counter = getattr(optimizer, "state_step", getattr(optimizer, "global_step", None))
    counts = {"step": number(counter)} if "exp_avg_sq" in columns or "square_avg" in columns else {}
    for index in group.indices:
        yield {**counts, **{key: column[index] for key, column in columns.items()}}
