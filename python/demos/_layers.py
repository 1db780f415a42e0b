"""Stands for a package of fused layers. It brings its own libdemomath."""

import ctypes
from typing import Any

import torch
from _libraries import load

_library = load("layers", "layers")


class Multiply(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, x: torch.Tensor, y: torch.Tensor) -> torch.Tensor:
        context.save_for_backward(x, y)
        tensors = (x.contiguous(), y.contiguous(), x.new_empty(x.shape))
        _library.multiply(*(ctypes.c_void_p(each.data_ptr()) for each in tensors), ctypes.c_int64(x.numel()))
        return tensors[2]

    @staticmethod
    def backward(context: Any, *gradients: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        x, y = context.saved_tensors
        return gradients[0] * y, gradients[0] * x


class Swish(torch.nn.Module):
    def forward(self, x: torch.Tensor) -> Any:
        return Multiply.apply(x, x.sigmoid())  # type: ignore[no-untyped-call]
