"""The scheduler is stepped for each micro-batch instead of each update."""

import torch
import torch.nn.functional as F
from batches import vectors
from models import MLP
from variant import start

EXPECT = [{"cause": "optim.lr", "step": 1}]

faulty, seed = start()
model = MLP()
optimizer = torch.optim.Adam(model.parameters(), lr=1e-2)
scheduler = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, T_max=16)
for index, (inputs, labels) in enumerate(vectors(seed, steps=12)):
    (F.cross_entropy(model(inputs), labels) / 2).backward()
    if index % 2 == 1:
        optimizer.step()
        optimizer.zero_grad()
        for _ in range(2 if faulty else 1):
            scheduler.step()
