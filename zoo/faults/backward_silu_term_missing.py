"""A hand-written SiLU leaves the second term out of its derivative."""

import torch
from batches import vectors
from loops import train
from models import MLP
from torch import nn
from variant import start

EXPECT = [{"cause": "model.backward", "step": 0, "where": "act2"}]

faulty, seed = start()


class FusedSiLU(torch.autograd.Function):
    @staticmethod
    def forward(context, x):
        context.save_for_backward(x)
        return x * x.sigmoid()

    @staticmethod
    def backward(context, grad):
        (x,) = context.saved_tensors
        gate = x.sigmoid()
        return grad * (gate if faulty else gate + x * gate * (1 - gate))


class SiLU(nn.Module):
    def forward(self, x):
        return FusedSiLU.apply(x)


train(MLP(SiLU), vectors(seed))
