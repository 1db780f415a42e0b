"""PyTorch's recursive cosine schedule against the closed formula, set by hand."""

import math

import torch
from batches import vectors
from loops import train
from models import MLP
from variant import start

changed, seed = start()
model = MLP()
optimizer = torch.optim.Adam(model.parameters(), lr=1e-2)
if changed:
    for step, batch in enumerate(vectors(seed, steps=8)):
        optimizer.param_groups[0]["lr"] = 1e-2 * (1 + math.cos(math.pi * step / 10)) / 2
        train(model, [batch], optimizer)
else:
    train(model, vectors(seed, steps=8), optimizer, scheduler=torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, 10))
