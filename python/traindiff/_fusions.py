"""Finds weights that one run keeps as one tensor and the other as several, such as a fused QKV projection."""

from __future__ import annotations

from collections.abc import Sequence

from ._kept import Spec

# The four gates of an LSTM.
_MOST_PARTS = 4


def fusions(wholes: Sequence[Spec], others: Sequence[Spec]) -> list[tuple[Spec, list[Spec]]]:
    """Each of `wholes` whose rows are those of a few neighbours among `others`, with them in the order of its rows."""
    left = [spec for spec in others if not spec.buffer]
    shapes = {spec.shape for spec in left}
    found: list[tuple[Spec, list[Spec]]] = []
    for whole in wholes:
        if len(whole.shape) == 2 and not whole.buffer and whole.shape not in shapes and (parts := _parts(whole, left)):
            found.append((whole, parts))
            left = [spec for spec in left if spec not in parts]
    for matrix, rows in list(found):
        biases = [spec for row in rows for spec in left if _is_bias_of(spec, row)]
        bias = next((spec for spec in wholes if _is_bias_of(spec, matrix)), None)
        if bias is not None and len(biases) == len(rows):
            found.append((bias, biases))
    return found


def _owner(name: str) -> str:
    return name.rpartition(".")[0]


def _is_bias_of(spec: Spec, matrix: Spec) -> bool:
    return spec.shape == matrix.shape[:1] and spec.name == matrix.name.removesuffix("weight") + "bias"


def _parts(whole: Spec, others: Sequence[Spec]) -> list[Spec]:
    matrices = [spec for spec in others if len(spec.shape) == 2]
    for first in range(len(matrices)):
        for count in range(2, _MOST_PARTS + 1):
            parts = matrices[first : first + count]
            kinds = {(part.shape[1], part.dtype, _owner(_owner(part.name))) for part in parts}
            if len(kinds) == 1 and (sum(part.shape[0] for part in parts), parts[0].shape[1]) == whole.shape:
                return _in_order_of_rows(parts)
    return []


def _in_order_of_rows(parts: list[Spec]) -> list[Spec]:
    """Some models declare the keys' projection first, but a fused one begins with the queries."""
    initials = [_owner(part.name).rpartition(".")[2].lower().removeprefix("w").lstrip("_")[:1] for part in parts]
    return [parts[initials.index(initial)] for initial in "qkv"] if sorted(initials) == sorted("qkv") else parts
