"""The V-shaped zero-bubble schedule: rank 0 holds the first and the last stage, and rank 1 the two between."""

from batches import tokens
from job import RANK, STEPS, start, train
from stages import Stage, deep_decoder, train_stages
from torch.distributed.pipelining import ScheduleZBVZeroBubble

RANKS = (1, 2)

parallel, seed = start()
model, batches = deep_decoder(), tokens(seed, STEPS, size=8)
if parallel:
    train_stages(ScheduleZBVZeroBubble, [Stage(model, index, 4) for index in (RANK, 3 - RANK)], batches)
else:
    train(model, batches)
