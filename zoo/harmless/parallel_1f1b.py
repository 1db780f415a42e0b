"""Four stages under 1F1B, each of which calls its block blocks.0, with clipping by the norm over all stages."""

from functools import partial

import torch.distributed as dist
from batches import tokens
from job import RANK, STEPS, clip, start, train
from stages import Stage, deep_decoder, train_stages
from torch.distributed.pipelining import Schedule1F1B

RANKS = (1, 4)

parallel, seed = start()
model, batches = deep_decoder(), tokens(seed, STEPS, size=8)
if parallel:
    train_stages(Schedule1F1B, [Stage(model, RANK)], batches, before_update=[partial(clip, stages=dist.group.WORLD)])
else:
    train(model, batches, before_update=[clip])
