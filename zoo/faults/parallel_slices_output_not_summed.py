"""The second feed-forward layer's output is used without its all-reduce."""

import torch.nn.functional as F
from batches import tokens
from decoder import WIDTH, Decoder
from job import STEPS, start, train
from sharding import SplitAttention
from slices import RowLinear, own, slice_blocks

RANKS = (1, 2)
EXPECT = [{"cause": "model.forward", "step": 0, "where": ["blocks.1.mlp.down", "blocks.1.mlp"]}]


class UnsummedLinear(RowLinear):
    def forward(self, x):
        return F.linear(x, self.weight, self.bias)


faulty, seed = start()
model = Decoder(SplitAttention)
if faulty:
    down = model.blocks[1].mlp.down
    slice_blocks(model).blocks[1].mlp.down = UnsummedLinear(down, own(2 * WIDTH))
train(model, tokens(seed, STEPS))
