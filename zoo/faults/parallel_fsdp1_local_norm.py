"""The plain clip_grad_norm_ is used in place of FullyShardedDataParallel's own, and sees only this rank's slices."""

from functools import partial

from batches import tokens
from decoder import Decoder
from job import MAX_NORM, STEPS, share, start, train
from sharding import fsdp1
from torch import nn

RANKS = (1, 2)
EXPECT = [{"cause": "grad.clip", "step": 0}]

faulty, seed = start()
model = fsdp1(Decoder()) if faulty else Decoder()
train(model, share(tokens(seed, STEPS, size=8)), before_update=[partial(nn.utils.clip_grad_norm_, max_norm=MAX_NORM)])
