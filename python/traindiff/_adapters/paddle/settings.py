"""A layer's scalar attributes, under PyTorch's names and with its meanings."""

from __future__ import annotations

from collections.abc import Mapping

from paddle import nn

from ..._session import Value
from ..attributes import scalars
from ..names import Module

# Paddle's own layers keep a constructor's argument under its name, mostly with a leading underscore.
_RENAMED = {"epsilon": "eps", "ksize": "kernel_size", "axis": "dim", "start_axis": "start_dim", "stop_axis": "end_dim"}
_SAME = frozenset((
    "align_corners", "ceil_mode", "delta", "dilation", "dropout", "embed_dim", "embedding_dim", "groups", "head_dim",
    "ignore_index", "in_channels", "kernel_size", "label_smoothing", "log_target", "margin", "max_norm", "momentum",
    "negative_slope", "normalized_shape", "num_channels", "num_embeddings", "num_features", "num_groups", "num_heads",
    "out_channels", "output_size", "p", "padding", "padding_idx", "padding_mode", "reduction", "scale_factor", "stride",
))  # fmt: skip


def settings_of(layer: Module) -> dict[str, Value]:
    own = vars(layer)
    if type(layer).__module__.startswith("paddle."):
        return _translated(layer, own)
    found = scalars({key: value for key, value in own.items() if key != "training"})
    # A subclass of one of Paddle's layers has that layer's private attributes as well.
    if any(base.__module__.startswith("paddle.") for base in type(layer).__mro__ if base is not nn.Layer):
        found.update(_translated(layer, own))
    return found


def _translated(layer: Module, own: Mapping[str, object]) -> dict[str, Value]:
    bare = {key.lstrip("_"): value for key, value in own.items()}
    found = {_RENAMED.get(key, key): value for key, value in bare.items() if key in _SAME or key in _RENAMED}
    if "_mean" in layer._parameters and isinstance(momentum := found.get("momentum"), float):
        found["momentum"] = round(1 - momentum, 12)  # Paddle's is the share of the old value
    if isinstance(layer, nn.GELU):
        found["approximate"] = "tanh" if bare.get("approximate") in (True, "tanh") else "none"
    if "exclusive" in bare:
        found["count_include_pad"] = not bare["exclusive"]
    if isinstance(padding := found.get("padding"), str):
        found["padding"] = padding.lower()
    elif isinstance(padding, int) and isinstance(kernel := found.get("kernel_size"), list) and "groups" in found:
        found["padding"] = [padding] * len(kernel)
    if "ksize" in bare and found.get("stride") is None:
        found["stride"] = bare["ksize"]
    if "p" in found or "reduction" in found:  # PyTorch's dropouts and losses have no axis
        found.pop("dim", None)
    return scalars(found)
