"""Only a rank's first stage has its gradients zeroed, as was enough before the schedule was interleaved."""

from batches import tokens
from job import RANK, STEPS, adamw, finish, start, train
from stages import Stage, deep_decoder, schedule_of
from torch import nn
from torch.distributed.pipelining import ScheduleInterleaved1F1B

RANKS = (1, 2)
EXPECT = [{"cause": "grad.stale", "step": 1, "where": ["blocks.[23].*", "norm.*", "head.*"]}]

faulty, seed = start()
model, batches = deep_decoder(), tokens(seed, STEPS, size=8)
if faulty:
    parts = [Stage(model, index, 4) for index in (RANK, RANK + 2)]
    forward_and_backward = schedule_of(ScheduleInterleaved1F1B, parts)
    optimizer = adamw(nn.ModuleList(parts).parameters())
    for batch in batches:
        forward_and_backward(*batch)
        optimizer.step()
        parts[0].zero_grad()
    finish(*parts)
else:
    train(model, batches)
