"""Gradients are zeroed after the first micro-batch's backward instead of before it."""

import torch
import torch.nn.functional as F
from batches import vectors
from models import MLP
from torch import nn
from variant import start

EXPECT = [{"cause": "grad.lost", "step": 0, "where": "*"}]

faulty, seed = start()
model = MLP(nn.GELU)
optimizer = torch.optim.SGD(model.parameters(), lr=0.1, momentum=0.9)
for index, (inputs, labels) in enumerate(vectors(seed, steps=12)):
    if index % 3 == (1 if faulty else 0):
        optimizer.zero_grad(set_to_none=False)
    (F.cross_entropy(model(inputs), labels) / 3).backward()
    if index % 3 == 2:
        optimizer.step()
