"""A column-parallel layer leaves out the all-reduce of its input's gradient."""

import torch.nn.functional as F
from batches import tokens
from decoder import Decoder
from job import STEPS, start, train
from sharding import SplitAttention
from slices import ColumnLinear, slice_blocks

RANKS = (1, 2)
EXPECT = [{"cause": "model.backward", "step": 0, "where": ["blocks.1.mlp.up", "blocks.1.mlp"]}]


class UnsummedLinear(ColumnLinear):
    def forward(self, x):
        return F.linear(x, self.weight, self.bias)


faulty, seed = start()
model = Decoder(SplitAttention)
train(slice_blocks(model, column=UnsummedLinear) if faulty else model, tokens(seed, STEPS))
