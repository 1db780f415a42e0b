"""Fingerprints of PyTorch's tensors, taken where each tensor lives."""

from __future__ import annotations

import functools
import itertools
import os
from collections.abc import Iterable

import torch

from traindiff._adapters.cuts import Cut, of_placements
from traindiff._adapters.torch import internals
from traindiff._adapters.torch.operators import Operators
from traindiff._adapters.torch.readable import DTYPE_NAMES, Readable, as_integers, placed
from traindiff._adapters.totals import Total
from traindiff._core import Fingerprint, Role, take_fingerprint

_PLAIN_TYPES = (torch.Tensor, torch.nn.Parameter)
_LARGEST_ELEMENT = 16  # bytes

# Every release exports these by DLPack. The others cross as integers of their size.
_EXPORTED = {
    dtype: name
    for dtype, name in DTYPE_NAMES.items()
    if not name.startswith("float8") and name not in ("bool", "uint16", "uint32", "uint64")
}


class Fingerprinter:
    """What `take` and `total` return is valid after the next `settle`. Neither waits for a device."""

    def __init__(self) -> None:
        self._use_kernel = os.environ.get("TRAINDIFF_FINGERPRINT") != "operators"
        self._operators = Operators()
        self._apart: list[list[Fingerprint]] = []  # the boxes of one tensor, to be added to the first

    def take(self, tensor: torch.Tensor, role: Role, batch_size: int = 0, cut: Cut | None = None) -> Fingerprint | None:
        """None for a tensor whose values can't be read."""
        dtype = _exportable_dtype(tensor) if self._use_kernel and cut is None else None
        if dtype is not None:
            return take_fingerprint(internals.to_capsule(tensor), dtype, role, batch_size)
        with internals.unobserved():
            boxes = [
                _take_on_host(part, role, batch_size)
                if self._on_host(part)
                else self._operators.take(part, role, batch_size)
                for part in placed(tensor, cut, keep_sparse_rows=self._use_kernel)
            ]
        if len(boxes) > 1:
            self._apart.append(boxes)
        return boxes[0] if boxes else None

    def total(self, tensors: Iterable[torch.Tensor], cuts: Iterable[Cut | None] | None = None) -> Total:
        """Tensors whose values can't be read are left out."""
        total = Total()
        for place, (tensor, cut) in enumerate(zip(tensors, itertools.repeat(None) if cuts is None else cuts)):
            dtype = _exportable_dtype(tensor) if self._use_kernel and cut is None else None
            if dtype is not None:
                total.add_fingerprint(place, 0, take_fingerprint(internals.to_capsule(tensor), dtype, Role.parameter))
                continue
            with internals.unobserved():
                known = cut or of_placements(tensor)
                copies = 0 if known is None else known.copies
                for part in placed(tensor, cut, keep_sparse_rows=self._use_kernel):
                    if self._on_host(part):
                        total.add_fingerprint(place, copies, _take_on_host(part, Role.parameter, 0))
                    else:
                        self._operators.norm(part.values, functools.partial(total.add_norm, place, copies))
        return total

    def settle(self) -> None:
        """Wait for the devices, and fill in what was taken on them."""
        if self._operators.busy:
            with internals.unobserved():
                self._operators.settle()
        apart, self._apart = self._apart, []
        for first, *others in apart:
            for other in others:
                first.add_box(other)

    def _on_host(self, part: Readable) -> bool:
        return self._use_kernel and part.values.is_cpu


def _exportable_dtype(tensor: torch.Tensor) -> str | None:
    """The dtype's name if the kernel can read the tensor as it stands, with no operator run and no one watching."""
    if type(tensor) not in _PLAIN_TYPES or internals.has_modes():
        return None
    if not tensor.is_cpu or tensor.is_nested or tensor.is_conj() or tensor.is_neg():
        return None
    try:
        address = tensor.data_ptr()
    except RuntimeError:  # sparse, oneDNN or wrapped by a transform: one question is quicker than three
        return None
    # Freed and functional storage starts at address 0.
    return _EXPORTED.get(tensor.dtype) if address > tensor.storage_offset() * _LARGEST_ELEMENT else None


def _take_on_host(part: Readable, role: Role, batch_size: int) -> Fingerprint:
    values = part.values
    capsule = internals.to_capsule(values if values.dtype in _EXPORTED else as_integers(values))
    rows = None if part.sparse_rows is None else internals.to_capsule(part.sparse_rows)
    return take_fingerprint(capsule, DTYPE_NAMES[values.dtype], role, batch_size, part.global_shape, part.offset, rows)
