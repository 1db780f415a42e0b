"""Activation modules against the same functions called in the parent's code."""

import torch.nn.functional as F
from batches import tokens
from decoder import Decoder, FeedForward
from loops import train
from variant import start

changed, seed = start()


class Functional(FeedForward):
    def __init__(self):
        super().__init__()
        del self.act

    def forward(self, x):
        return self.down(F.gelu(self.up(x)))


train(Decoder(mlp=Functional if changed else FeedForward), tokens(seed))
