"""Four stages on two ranks under interleaved 1F1B, with SGD. Each stage calls its block blocks.0."""

from batches import tokens
from job import RANK, STEPS, sgd, start, train
from stages import Stage, deep_decoder, train_stages
from torch.distributed.pipelining import ScheduleInterleaved1F1B

RANKS = (1, 2)

parallel, seed = start()
model, batches = deep_decoder(), tokens(seed, STEPS, size=8)
if parallel:
    train_stages(ScheduleInterleaved1F1B, [Stage(model, index, 4) for index in (RANK, RANK + 2)], batches, sgd)
else:
    train(model, batches, sgd)
