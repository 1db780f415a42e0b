"""PyTorch's SiLU against an autograd function with the right derivative."""

import torch
from batches import vectors
from loops import train
from models import MLP
from torch import nn
from variant import start

changed, seed = start()


class FusedSiLU(torch.autograd.Function):
    @staticmethod
    def forward(context, x):
        context.save_for_backward(x)
        return x * x.sigmoid()

    @staticmethod
    def backward(context, grad):
        (x,) = context.saved_tensors
        return grad * x.sigmoid() * (1 + x * (1 - x.sigmoid()))


class SiLU(nn.Module):
    def forward(self, x):
        return FusedSiLU.apply(x)


train(MLP(SiLU if changed else nn.SiLU), vectors(seed))
