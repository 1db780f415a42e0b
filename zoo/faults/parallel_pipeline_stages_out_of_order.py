"""Each rank takes two consecutive blocks, but the schedule runs the ranks in turn: blocks 0, 2, 1, 3."""

from batches import tokens
from job import RANK, STEPS, start, train
from stages import Stage, deep_decoder, train_stages
from torch.distributed.pipelining import ScheduleInterleaved1F1B

RANKS = (1, 2)
EXPECT = [{"cause": "model.structure", "step": 0, "where": ["", "blocks", "blocks.[12]*"]}]

faulty, seed = start()
model, batches = deep_decoder(), tokens(seed, STEPS, size=8)
if faulty:
    parts = [Stage(model, 2 * RANK + turn, 4) for turn in range(2)]
    for turn, part in enumerate(parts):
        part.index = RANK + 2 * turn
    train_stages(ScheduleInterleaved1F1B, parts, batches)
else:
    train(model, batches)
