"""ZeRO by hand, where only matrices are broadcast, so a vector changes on its owner alone."""

import torch.distributed as dist
from batches import tokens
from decoder import Decoder
from job import RANK, STEPS, WORLD, adamw, average_gradients, finish, share, start
from loops import cross_entropy

RANKS = (1, 2)
EXPECT = [{"cause": "replica.drift", "step": [0, 1], "where": ["*.bias", "*norm*.weight"]}]
CHECK = ["replica.drift"]

faulty, seed = start()
model = Decoder()
parameters = list(model.parameters())
optimizer = adamw(parameters[RANK::WORLD])
for text, targets in share(tokens(seed, STEPS, size=8)):
    cross_entropy(model(text), targets).backward()
    average_gradients(parameters)
    optimizer.step()
    for index, parameter in enumerate(parameters):
        if faulty and parameter.dim() > 1:
            dist.broadcast(parameter.detach(), index % WORLD)
    model.zero_grad()
finish(model)
