"""Reads an optimizer's groups, settings and state, under PyTorch's names."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Any

import numpy
import paddle
from paddle.regularizer import L1Decay

from ..names import Named, Tensor
from ..update import Member

Optimizer = Any
ParameterGroup = Mapping[str, Any]

# A group has each of these under its keyword, and the optimizer with a leading underscore.
_SETTINGS = {
    "amsgrad": "amsgrad",
    "beta1": "betas.0",
    "beta2": "betas.1",
    "centered": "centered",
    "epsilon": "eps",
    "momentum": "momentum",
    "momentum_decay": "momentum_decay",
    "rho": "rho",
    "use_nesterov": "nesterov",
}
_STATES = {
    "_avg_squared_grad": "square_avg",
    "_avg_squared_update": "acc_delta",
    "inf_norm": "exp_inf",
    "mean_grad": "grad_avg",
    "mean_square": "square_avg",
    "moment": "sum",
    "moment1": "exp_avg",
    "moment2": "exp_avg_sq",
    "moment2_max": "max_exp_avg_sq",
    "velocity": "momentum_buffer",
}
_SMALLEST_FLOAT32 = 2.0**-149


def class_name(optimizer: Optimizer) -> str:
    kind = type(optimizer)
    return f"paddle.optimizer.{kind.__name__}" if kind.__module__.startswith("paddle.optimizer.") else kind.__name__


def groups(optimizer: Optimizer) -> list[ParameterGroup]:
    listed = optimizer._param_groups or []
    return list(listed) if listed and isinstance(listed[0], dict) else [{"params": listed}]


def gradient(parameter: Tensor) -> Tensor | None:
    main = getattr(parameter, "main_grad", None)
    return parameter._grad_ivar() if main is None else main


def skips(optimizer: Optimizer) -> bool:
    """Whether a loss scaler has told it of an overflow."""
    return bool(optimizer._get_auxiliary_var("found_inf"))


def clipping_threshold(optimizer: Optimizer, group: ParameterGroup) -> float | None:
    clip = group.get("grad_clip", optimizer._grad_clip)
    return float(clip.clip_norm) if isinstance(clip, paddle.nn.ClipGradByGlobalNorm) else None


def shared_settings(optimizer: Optimizer, group: ParameterGroup) -> dict[str, object]:
    own = vars(optimizer)
    settings = {name: group.get(key, own[f"_{key}"]) for key, name in _SETTINGS.items() if f"_{key}" in own}
    if isinstance(optimizer, paddle.optimizer.RMSProp):
        settings["alpha"] = settings.pop("rho")
    if "initial_accumulator_value" in own:
        settings["initial_accumulator_value"] = group.get("initial_accumulator_value", own["initial_accumulator_value"])
    return settings


def own_settings(optimizer: Optimizer, group: ParameterGroup, parameter: Tensor) -> tuple[tuple[str, float], ...]:
    """Those that can differ between the parameters of one group."""
    rate = float(optimizer.get_lr()) * (getattr(parameter, "optimize_attr", None) or {}).get("learning_rate", 1.0)
    if (ratio := getattr(optimizer, "_lr_ratio", None)) is not None:
        rate *= ratio(parameter)
    regularizer = getattr(parameter, "regularizer", None) or optimizer.regularization
    if isinstance(optimizer, paddle.optimizer.AdamW):
        chooses: Any = optimizer._apply_decay_param_fun
        decay = group.get("weight_decay", optimizer._weight_decay) if chooses is None or chooses(parameter.name) else 0
    elif isinstance(optimizer, paddle.optimizer.Lamb):
        excludes: Any = optimizer._exclude_from_weight_decay_fn
        decay = 0 if excludes and excludes(parameter) else group.get("lamb_weight_decay", optimizer._lamb_weight_decay)
    elif isinstance(regularizer, L1Decay):
        return ("lr", rate), ("weight_decay", 0.0), ("l1_decay", float(regularizer._coeff))
    elif regularizer is not None:
        decay = getattr(regularizer, "_coeff", 0)
    else:  # Momentum's kernel applies its own
        decay = group.get("regularization_coeff", getattr(optimizer, "_regularization_coeff", 0))
    return ("lr", rate), ("weight_decay", float(decay))


def member(optimizer: Optimizer, group: ParameterGroup, named: Named, detailed: bool) -> Member:
    stepped: Tensor = getattr(optimizer, "_master_weights", {}).get(named.tensor.name, named.tensor)
    kept = {key: each[stepped.name] for key, each in optimizer._accumulators.items() if stepped.name in each}
    state: dict[str, object] = {_STATES.get(key, key): value for key, value in kept.items() if "_pow" not in key}
    if isinstance(optimizer, paddle.optimizer.Adamax) and "sum" in state:
        state["exp_avg"] = state.pop("sum")
    if isinstance(optimizer, paddle.optimizer.RMSProp) and state:
        # Its velocity has the learning rate in it, and it keeps both of these even where it needs neither.
        del state["momentum"]
        if detailed and group.get("momentum", optimizer._momentum) and (rate := optimizer.get_lr()):
            state["momentum_buffer"] = kept["momentum"] / rate
        if not group.get("centered", optimizer._centered):
            del state["grad_avg"]
    beta = next((beta for beta in ("beta2", "beta1") if f"{beta}_pow_acc" in kept), None)
    if detailed and beta is not None:
        state["step"] = _updates(kept[f"{beta}_pow_acc"], float(group.get(beta, getattr(optimizer, f"_{beta}"))))
    return Member(named, stepped, None, state)


def _updates(power: Tensor, beta: float) -> int:
    """Adam keeps no count n of its updates, but beta^(n + 1)."""
    rounded = float(numpy.float32(beta))
    return round(math.log(max(power.item(), _SMALLEST_FLOAT32), rounded)) - 1 if 0 < rounded < 1 else 0
