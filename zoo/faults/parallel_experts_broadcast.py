"""The broadcast that makes the replicas equal also overwrites rank 1's experts with rank 0's."""

import torch.distributed as dist
from batches import tokens
from experts import StackedMixture, expert_decoder, reduce_gradients
from job import STEPS, share, start, train

RANKS = (1, 2)
EXPECT = [{"cause": "init.weights", "step": 0, "where": "blocks.0.mlp.experts*"}]

faulty, seed = start()
model = expert_decoder(StackedMixture)
if faulty:
    for parameter in model.parameters():
        dist.broadcast(parameter.detach(), 0)
train(model, share(tokens(seed, STEPS, size=8)), before_update=[lambda _: reduce_gradients(model)])
