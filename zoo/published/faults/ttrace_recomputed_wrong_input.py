"""Each tensor rank saves only its share of a recomputed layer's input, and backward joins the shares in another order.

Attributed to TTrace's bugs (Jiang et al., arXiv 2506.09280) by a model's recollection of the paper, with a mechanism
of its own; see docs/published.md.
"""

import torch
import torch.distributed as dist
from batches import tokens
from decoder import Block, Decoder
from job import RANK, STEPS, WORLD, start, train
from sharding import SplitAttention
from slices import slice_blocks

RANKS = (1, 2)
EXPECT = [{"cause": "model.backward", "step": 0, "where": ["blocks.1", "blocks.1.mlp", "blocks.1.mlp.*"]}]


class Recomputed(torch.autograd.Function):
    @staticmethod
    def forward(context, layer, x):
        context.layer = layer
        context.save_for_backward(x.chunk(WORLD)[RANK].clone())
        return layer(x)

    @staticmethod
    def backward(context, gradient):
        (saved,) = context.saved_tensors
        shares = [torch.empty_like(saved) for _ in range(WORLD)]
        dist.all_gather(shares, saved)
        x = torch.cat(shares[::-1]).requires_grad_()
        with torch.enable_grad():
            context.layer(x).backward(gradient)
        return None, x.grad


class RecomputingBlock(Block):
    def forward(self, x):
        x = x + self.drop(self.attn(self.norm1(x)))
        return x + self.drop(Recomputed.apply(self.mlp, self.norm2(x)))


faulty, seed = start()
model = slice_blocks(Decoder(SplitAttention, block=RecomputingBlock)) if faulty else Decoder(SplitAttention)
train(model, tokens(seed, STEPS))
