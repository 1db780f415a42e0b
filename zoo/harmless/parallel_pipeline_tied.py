"""The first stage's embedding is the last stage's head. Each holds a copy, and their gradients are summed."""

from batches import tokens
from job import RANK, STEPS, start, sum_gradients, train
from stages import Stage, tied_decoder, train_stages
from torch.distributed.pipelining import Schedule1F1B

RANKS = (1, 2)

parallel, seed = start()
model, batches = tied_decoder(), tokens(seed, STEPS, size=8)
if parallel:
    tied = [model.embed.weight]
    train_stages(Schedule1F1B, [Stage(model, RANK)], batches, before_update=[lambda _: sum_gradients(tied)])
else:
    train(model, batches)
