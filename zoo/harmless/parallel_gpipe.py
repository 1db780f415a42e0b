"""Two stages under GPipe, which keep the whole model's names for their blocks."""

from batches import tokens
from decoder import Decoder
from job import RANK, STEPS, start, train
from stages import Stage, train_stages
from torch.distributed.pipelining import ScheduleGPipe

RANKS = (1, 2)

parallel, seed = start()
model, batches = Decoder(), tokens(seed, STEPS, size=8)
if parallel:
    train_stages(ScheduleGPipe, [Stage(model, RANK, global_names=True)], batches)
else:
    train(model, batches)
