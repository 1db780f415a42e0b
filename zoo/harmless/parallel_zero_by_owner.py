"""ZeRO by hand: each parameter has an owner, which updates it and sends it to the others."""

import torch.distributed as dist
from batches import tokens
from decoder import Decoder
from job import RANK, STEPS, WORLD, adamw, average_gradients, finish, share, start
from loops import cross_entropy

RANKS = (1, 2)

parallel, seed = start()
model = Decoder()
parameters = list(model.parameters())
optimizer = adamw(parameters[RANK::WORLD])
for text, targets in share(tokens(seed, STEPS, size=8)):
    cross_entropy(model(text), targets).backward()
    average_gradients(parameters)
    optimizer.step()
    if parallel:
        for index, parameter in enumerate(parameters):
            dist.broadcast(parameter.detach(), index % WORLD)
    model.zero_grad()
finish(model)
