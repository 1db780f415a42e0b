"""The schedule is told not to scale gradients, although each micro-batch's loss is a mean."""

from batches import tokens
from decoder import Decoder
from job import RANK, STEPS, sgd, start, train
from stages import Stage, train_stages
from torch.distributed.pipelining import Schedule1F1B

RANKS = (1, 2)
EXPECT = [{"cause": "grad.scale", "step": 0, "where": "*", "says": "micro-batches"}]

faulty, seed = start()
model, batches = Decoder(), tokens(seed, STEPS, size=8)
if faulty:
    train_stages(Schedule1F1B, [Stage(model, RANK)], batches, sgd, scale_grads=False)
else:
    train(model, batches, sgd)
