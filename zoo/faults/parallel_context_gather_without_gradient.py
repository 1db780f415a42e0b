"""Keys and values come from a plain all_gather, so other ranks' queries send them no gradient."""

import torch
import torch.distributed as dist
from batches import tokens
from context import ContextDecoder, GatheringAttention
from decoder import Decoder
from job import RANK, STEPS, WORLD, average_gradients, share, start, train

RANKS = (1, 2)
EXPECT = [{"cause": "model.backward", "step": 0, "where": "blocks.1.attn"}]


class PlainGatherAttention(GatheringAttention):
    def gather(self, x):
        parts = [x.new_empty(x.shape) for _ in range(WORLD)]
        dist.all_gather(parts, x.detach().contiguous())
        parts[RANK] = x
        return torch.cat(parts, -2)


faulty, seed = start()
model = ContextDecoder(attention=PlainGatherAttention) if faulty else Decoder()
train(model, share(tokens(seed, STEPS), dim=1), before_update=[average_gradients])
