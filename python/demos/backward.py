"""One layer's GELU has a hand-written backward that leaves out a term: the forward pass is right."""

from typing import Any

import torch
from _transformer import Transformer, is_new_run, train
from torch import Tensor, nn


class GeluFunction(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, x: Tensor) -> Tensor:
        context.save_for_backward(x)
        return nn.functional.gelu(x)

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> Tensor:
        (x,) = context.saved_tensors
        # The derivative of x cdf(x) is cdf(x) + x pdf(x).
        cdf: Tensor = torch.special.ndtr(x)
        return gradient * cdf


class HandWrittenGelu(nn.GELU):
    def forward(self, x: Tensor) -> Tensor:
        y: Tensor = GeluFunction.apply(x)  # type: ignore[no-untyped-call]
        return y


model = Transformer()
if is_new_run():
    model.layers[1].activation = HandWrittenGelu()
train(model)
