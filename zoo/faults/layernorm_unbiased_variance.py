"""A hand-written LayerNorm uses torch.var's default, which divides by n - 1."""

from batches import tokens
from decoder import Decoder
from loops import train
from torch import nn
from variant import start

EXPECT = [{"cause": "model.forward", "step": 0, "where": "blocks.0.norm1"}]

faulty, seed = start()


class Norm(nn.LayerNorm):
    def forward(self, x):
        variance = x.var(-1, keepdim=True) if faulty else x.var(-1, keepdim=True, correction=0)
        return (x - x.mean(-1, keepdim=True)) * (variance + self.eps).rsqrt() * self.weight + self.bias


train(Decoder(norm=Norm), tokens(seed))
