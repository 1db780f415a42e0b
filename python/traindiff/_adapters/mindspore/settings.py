"""A cell's settings under PyTorch's names and with PyTorch's meanings."""

from __future__ import annotations

from mindspore import nn

from ..._session import Value
from ..attributes import scalars
from ..names import Module
from .cells import is_built_in

# What Cell itself keeps among a subclass's attributes.
_OF_EVERY_CELL = frozenset(
    (
        "training", "requires_grad", "is_top_cell", "arguments_key", "mixed_precision_type", "cell_type",
        "grad_ops_label", "has_bprop", "fp16", "fp32", "bf16", "enable_tuple_broaden", "current_phase",
        "sequence_modified", "amp_strategy", "modify_hook", "init_args",
    )
)  # fmt: skip

# Of MindSpore's own layers. The rest has no counterpart, or is derived from these.
_KEPT = frozenset(
    (
        "affine", "approximate", "beta", "ceil_mode", "count_include_pad", "delta", "dilation", "dim",
        "elementwise_affine", "embedding_dim", "eps", "groups", "hidden_size", "ignore_index", "in_channels",
        "in_features", "input_size", "kernel_size", "label_smoothing", "margin", "max_norm", "momentum",
        "negative_slope", "normalized_shape", "num_channels", "num_embeddings", "num_features", "num_groups",
        "num_heads", "num_layers", "out_channels", "out_features", "p", "padding", "padding_idx", "padding_mode",
        "reduction", "stride", "track_running_stats", "batch_first", "bidirectional",
    )
)  # fmt: skip

_RENAMED: dict[type, dict[str, str]] = {
    nn.Dense: {"in_channels": "in_features", "out_channels": "out_features"},
    nn.Embedding: {"vocab_size": "num_embeddings", "embedding_size": "embedding_dim"},
    nn.LayerNorm: {"epsilon": "eps"},
    nn.LeakyReLU: {"alpha": "negative_slope"},
    nn.Conv2d: {"group": "groups"},
}


def settings(cell: Module) -> dict[str, Value]:
    values = {key: value for key, value in vars(cell).items() if key not in _OF_EVERY_CELL}
    layer = next(each for each in type(cell).__mro__ if is_built_in(each))
    if layer is nn.Cell:
        return scalars(values)
    renamed = _RENAMED.get(layer, {})
    values = {renamed.get(key, key): value for key, value in values.items()}
    if layer is nn.Dropout and cell.p is None:
        values["p"] = _tidy(1 - cell.keep_prob)
    if isinstance(values.get("momentum"), float):  # nn.BatchNorm keeps one minus its argument
        values["momentum"] = _tidy(values["momentum"])
    if "pad_mode" in values:
        values["padding"] = _padding(cell.pad_mode.lower(), values.get("padding", 0), layer)
    return scalars({key: value for key, value in values.items() if key in _KEPT})


def _tidy(difference: float) -> float:
    """1 - 0.9 is 0.09999999999999998."""
    return round(difference, 12)


def _padding(mode: str, padding: int | tuple[int, ...], layer: type) -> object:
    if mode == "same":
        return mode
    if isinstance(padding, int):
        return (padding, padding) if layer is nn.Conv2d else padding
    return padding[::2] if padding[::2] == padding[1::2] else padding  # top, bottom, left, right
