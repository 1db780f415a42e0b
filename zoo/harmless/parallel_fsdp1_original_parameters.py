"""FullyShardedDataParallel with use_orig_params on three ranks, and its own clipping."""

from batches import tokens
from decoder import Decoder
from job import MAX_NORM, STEPS, clip, share, start, train
from sharding import fsdp1

RANKS = (1, 3)

parallel, seed = start()
model = fsdp1(Decoder(), use_orig_params=True) if parallel else Decoder()
clip_all = (lambda _: model.clip_grad_norm_(MAX_NORM)) if parallel else clip
train(model, share(tokens(seed, STEPS, size=6)), before_update=[clip_all])
