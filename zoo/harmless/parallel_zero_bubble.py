"""The interleaved zero-bubble schedule, which computes inputs' and weights' gradients in separate passes."""

from batches import tokens
from job import RANK, STEPS, start, train
from stages import Stage, deep_decoder, train_stages
from torch.distributed.pipelining import ScheduleInterleavedZeroBubble

RANKS = (1, 2)

parallel, seed = start()
model, batches = deep_decoder(), tokens(seed, STEPS, size=8)
if parallel:
    parts = [Stage(model, index, 4, global_names=True) for index in (RANK, RANK + 2)]
    train_stages(ScheduleInterleavedZeroBubble, parts, batches)
else:
    train(model, batches)
