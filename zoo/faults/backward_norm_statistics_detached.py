"""RMSNorm treats its denominator as a constant in backward."""

from batches import tokens
from decoder import Decoder
from loops import train
from torch import nn
from variant import start

EXPECT = [{"cause": "model.backward", "step": 0, "where": "norm"}]

faulty, seed = start()


class Norm(nn.RMSNorm):
    def forward(self, x):
        scale = (x.square().mean(-1, keepdim=True) + 1e-6).rsqrt()
        return x * (scale.detach() if faulty else scale) * self.weight


train(Decoder(norm=Norm), tokens(seed))
