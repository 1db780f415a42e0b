"""Accumulated gradients are averaged, although each loss was already divided by the number of micro-batches."""

import torch
import torch.nn.functional as F
from batches import micro_batches, vectors
from models import MLP
from torch import nn
from variant import start

EXPECT = [{"cause": "grad.scale", "step": 0, "where": "*"}]

faulty, seed = start()
model = MLP(nn.Tanh)
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
for batch in vectors(seed, size=16):
    for inputs, labels in micro_batches(*batch, 4):
        (F.cross_entropy(model(inputs), labels) / 4).backward()
    if faulty:
        for parameter in model.parameters():
            parameter.grad /= 4
    optimizer.step()
    optimizer.zero_grad()
