"""A row-parallel layer adds its bias before the all-reduce, so once for each rank."""

import torch.nn.functional as F
from batches import tokens
from decoder import Decoder
from job import STEPS, start, train
from sharding import SplitAttention
from slices import RowLinear, SumInForward, slice_blocks

RANKS = (1, 2)
EXPECT = [{"cause": "model.forward", "step": 0, "where": "blocks.0.attn.proj"}]


class EarlyBiasLinear(RowLinear):
    def forward(self, x):
        return SumInForward.apply(F.linear(x, self.weight, self.bias))


faulty, seed = start()
model = Decoder(SplitAttention)
train(slice_blocks(model, row=EarlyBiasLinear) if faulty else model, tokens(seed, STEPS))
