"""Tensors to plain bytes and back, without NumPy. Call everything inside `internals.unobserved()`."""

from __future__ import annotations

import ctypes

import torch

from ..._kept import DTYPES, Spec
from .readable import DTYPE_NAMES, readable


def plain(tensor: torch.Tensor) -> torch.Tensor | None:
    """The values on this rank, if they are dense and of a type that can be kept. Writing to them counts no version."""
    part = readable(tensor, keep_sparse_rows=False) if tensor.layout is torch.strided else None
    return part.values.data if part is not None and DTYPE_NAMES[part.values.dtype] in DTYPES else None


def spec_of(name: str, values: torch.Tensor, buffer: bool = False) -> Spec:
    return Spec(name, DTYPE_NAMES[values.dtype], tuple(values.shape), buffer)


def to_bytes(values: torch.Tensor) -> bytes:
    host = values.cpu().contiguous()
    size = host.numel() * host.element_size()
    return bytes((ctypes.c_char * size).from_address(host.data_ptr())) if size else b""


def from_bytes(spec: Spec, data: bytearray) -> torch.Tensor:
    dtype = getattr(torch, spec.dtype)
    if not data:
        return torch.empty(spec.shape, dtype=dtype, device="cpu")
    if dtype is torch.bool:  # any byte but 0 and 1 is undefined behaviour
        return torch.frombuffer(data, dtype=torch.uint8).view(spec.shape) != 0
    return torch.frombuffer(data, dtype=dtype).view(spec.shape)


def in_place_of(own: torch.Tensor, kept: torch.Tensor) -> torch.Tensor:
    """A new tensor with the kept values, and the type, device and memory layout of `own`, which may be a data set."""
    if own.shape == kept.shape:
        return torch.empty_like(own).copy_(kept)
    return kept.to(own.device, own.dtype, copy=True)


def generator_state(device: torch.device) -> torch.Tensor | None:
    if device.type == "cpu":
        return torch.default_generator.get_state()
    backend = getattr(torch, device.type, None)
    return backend.get_rng_state(device) if backend is not None and hasattr(backend, "get_rng_state") else None


def set_generator_state(device: torch.device, state: torch.Tensor) -> None:
    if device.type == "cpu":
        torch.default_generator.set_state(state)
    else:
        getattr(torch, device.type).set_rng_state(state, device)
