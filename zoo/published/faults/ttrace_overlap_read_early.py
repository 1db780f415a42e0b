"""A column-parallel layer overlaps the all-reduce of its input's gradient, and reads the result before it is there.

The race always ends alike: rank 1 is held back until rank 0 has read, and is itself late enough to get the sum.

Attributed to TTrace's bugs (Jiang et al., arXiv 2506.09280) by a model's recollection of the paper, with a mechanism
of its own; see docs/published.md.
"""

import torch
import torch.distributed as dist
import torch.nn.functional as F
from batches import tokens
from decoder import Decoder
from job import RANK, STEPS, start, train
from sharding import SplitAttention
from slices import ColumnLinear, slice_blocks

RANKS = (1, 2)
EXPECT = [{"cause": "model.backward", "step": 0, "where": ["blocks.1.mlp", "blocks.1.mlp.up"]}]


class OverlappedSum(torch.autograd.Function):
    @staticmethod
    def forward(context, x):
        return x

    @staticmethod
    def backward(context, gradient):
        total = gradient.clone(memory_format=torch.contiguous_format)
        if RANK == 1:
            dist.barrier(pacing)
            dist.all_reduce(total, async_op=True).wait()
            return total
        work = dist.all_reduce(total, async_op=True)
        read = total.clone()
        dist.barrier(pacing)
        work.wait()
        return read


class OverlappingLinear(ColumnLinear):
    def forward(self, x):
        return F.linear(OverlappedSum.apply(x), self.weight, self.bias)


faulty, seed = start()
model = Decoder(SplitAttention)
if faulty:
    pacing = dist.new_group()
    slice_blocks(model, OverlappingLinear)
train(model, tokens(seed, STEPS))
