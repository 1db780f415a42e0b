"""Each stage clips by the norm of its own gradients."""

from batches import tokens
from decoder import Decoder
from job import RANK, STEPS, clip, start, train
from stages import Stage, train_stages
from torch.distributed.pipelining import ScheduleGPipe

RANKS = (1, 2)
EXPECT = [{"cause": "grad.clip", "step": 0}]

faulty, seed = start()
model, batches = Decoder(), tokens(seed, STEPS, size=8)
if faulty:
    train_stages(ScheduleGPipe, [Stage(model, RANK)], batches, before_update=[clip])
else:
    train(model, batches, before_update=[clip])
