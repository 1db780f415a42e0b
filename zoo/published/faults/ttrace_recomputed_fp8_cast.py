"""A layer casts its input to FP8 by the scale of its last call, so its recomputation casts it to another tensor.

FP8 is emulated, by rounding the input of each block's last feed-forward layer.

Attributed to TTrace's bugs (Jiang et al., arXiv 2506.09280) by a model's recollection of the paper, with a mechanism
of its own; see docs/published.md.
"""

import torch
from batches import tokens
from decoder import WIDTH, Block, Decoder, FeedForward
from job import STEPS, start, train
from torch import nn
from torch.utils.checkpoint import checkpoint

EXPECT = [{"cause": "model.backward", "step": 0, "where": ["blocks.1.mlp", "blocks.1.mlp.down"]}]
FP8 = torch.float8_e4m3fn
LARGEST = torch.finfo(FP8).max


class Fp8Linear(nn.Linear):
    def __init__(self, inputs, outputs):
        super().__init__(inputs, outputs)
        self.scales = [torch.ones(())]

    def forward(self, x):
        scale = self.scales[-1]
        self.scales.append(LARGEST / x.detach().abs().max())
        rounded = (x.detach() * scale).clamp(-LARGEST, LARGEST).to(FP8).float() / scale
        return super().forward(x + (rounded - x.detach()))


class Fp8FeedForward(FeedForward):
    def __init__(self):
        super().__init__()
        self.down = Fp8Linear(2 * WIDTH, WIDTH)


class RecomputingBlock(Block):
    def forward(self, x):
        x = x + self.drop(self.attn(self.norm1(x)))
        return x + self.drop(checkpoint(self.mlp, self.norm2(x), use_reentrant=False))


faulty, seed = start()
train(Decoder(mlp=Fp8FeedForward, block=RecomputingBlock if faulty else Block), tokens(seed, STEPS))
