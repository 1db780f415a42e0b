"""A gradient reversal layer doesn't reverse."""

import torch
from batches import CLASSES, FEATURES, vectors
from loops import train
from torch import nn
from variant import start

EXPECT = [{"cause": "model.backward", "step": 0, "where": "2"}]

faulty, seed = start()


class Reverse(torch.autograd.Function):
    @staticmethod
    def forward(context, x):
        return x.view_as(x)

    @staticmethod
    def backward(context, grad):
        return grad if faulty else -grad


class Reversal(nn.Module):
    def forward(self, x):
        return Reverse.apply(x)


model = nn.Sequential(nn.Linear(FEATURES, 32), nn.Tanh(), Reversal(), nn.Linear(32, CLASSES))
train(model, vectors(seed), torch.optim.SGD(model.parameters(), lr=0.1))
