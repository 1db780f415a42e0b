"""PyTorch's LayerNorm against its formula, with other names for the parameters."""

import torch
from batches import tokens
from decoder import Decoder
from loops import train
from torch import nn
from variant import start

changed, seed = start()


class Norm(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.gamma = nn.Parameter(torch.ones(width))
        self.beta = nn.Parameter(torch.zeros(width))

    def forward(self, x):
        centred = x - x.mean(-1, keepdim=True)
        return self.gamma * centred / (centred.square().mean(-1, keepdim=True) + 1e-5).sqrt() + self.beta


train(Decoder(norm=Norm if changed else nn.LayerNorm), tokens(seed))
