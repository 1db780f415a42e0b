"""The scalars, flags and tables that code has given to its operators, read from the autograd nodes that saved them.

A function mode would see them all, but it changes tracebacks, fast paths and what gets compiled.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Iterator
from typing import Union

import torch

from . import internals
from .internals import Node

Constant = Union[bool, float, str, torch.Tensor]  # a tensor is a table: it has several values and takes no gradient

_SCALARS = (
    "align_corners", "alpha", "approximate", "beta", "count_include_pad", "delta", "dropout_p", "eps", "exponent",
    "is_causal", "lambd", "max", "max_val", "min", "min_val", "negative_slope", "other", "p", "scale", "threshold",
    "value", "weight",
)  # fmt: skip
_TENSORS = ("self", "other", "mask", "condition", "attn_mask", "attn_bias")
# Their other tensors are activations or weights.
_ELEMENTWISE = ("Mul", "Div", "MaskedFill", "Where", "ScaledDotProduct")
# A constant may be computed from a batch, so it is not kept whole.
_DIGITS = 4
VARIES = "varies"


def constants_of(node: Node, operator: str) -> Iterator[tuple[str, Constant]]:
    kind: type = type(node)
    scalars, tensors = _saved_names(kind, operator)
    for name in scalars:
        value = internals.saved_scalar(node, name)
        if value is None and name == "scale" and (width := internals.output_width(node)):
            value = 1 / math.sqrt(width)
        if type(value) in (bool, str):
            yield name, value
        elif type(value) in (int, float) and not (value == 1 and name in ("alpha", "beta")):
            yield name, rounded(value)
    for name in tensors:
        tensor = internals.saved_tensor(node, name)
        if tensor is None or tensor.requires_grad:
            continue
        if type(tensor) is not torch.Tensor:
            if tensor.dim() == 0 and internals.is_wrapped(tensor):  # a number that a compiled graph takes or computes
                yield name, VARIES
        elif tensor.dim() > 0:
            yield name, tensor
        elif tensor.is_cpu and not tensor.is_complex():  # as a Python number is saved
            yield name, rounded(tensor.item())


def rounded(value: float) -> float:
    return float(f"{value:.{_DIGITS}g}")


@functools.lru_cache(maxsize=1024)
def _saved_names(kind: type, operator: str) -> tuple[list[str], list[str]]:
    scalars, tensors = internals.saved_names(kind)
    wanted = _TENSORS if operator.startswith(_ELEMENTWISE) else ()
    return [name for name in _SCALARS if name in scalars], [name for name in wanted if name in tensors]
