"""The scheduler is stepped in the block that only rank 0 runs, so the other shard keeps the first learning rate."""

import torch
from batches import tokens
from decoder import Decoder
from job import RANK, STEPS, adamw, finish, mesh, share, start
from loops import cross_entropy
from sharding import fsdp2

RANKS = (1, 2)
EXPECT = [{"cause": "optim.lr", "step": 1, "ranks": [1]}]

faulty, seed = start()
model = fsdp2(Decoder(), mesh()) if faulty else Decoder()
optimizer = adamw(model.parameters())
scheduler = torch.optim.lr_scheduler.ExponentialLR(optimizer, 0.8)
for text, targets in share(tokens(seed, STEPS, size=8)):
    cross_entropy(model(text), targets).backward()
    optimizer.step()
    optimizer.zero_grad()
    if RANK == 0:
        scheduler.step()
finish(model)
