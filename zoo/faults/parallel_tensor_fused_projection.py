"""ColwiseParallel cuts the fused projection in the middle of the keys, and each rank reads its half as whole heads."""

from batches import tokens
from decoder import Decoder
from job import STEPS, mesh, start, train
from slices import FusedAttention
from torch.distributed.tensor.parallel import ColwiseParallel, RowwiseParallel, parallelize_module

RANKS = (1, 2)
EXPECT = [{"cause": "model.forward", "step": 0, "where": "blocks.0.attn"}]

faulty, seed = start()
model = Decoder(FusedAttention)
if faulty:
    plan = {"blocks.*.attn.qkv": ColwiseParallel(), "blocks.*.attn.proj": RowwiseParallel()}
    parallelize_module(model, mesh(), plan)
train(model, tokens(seed, STEPS))
