"""A hand-written fp16 loop scales the loss and never divides the gradients again."""

import torch
import torch.nn.functional as F
from batches import vectors
from models import MLP
from variant import start

EXPECT = [{"cause": "grad.scale", "step": 0, "where": "*"}]

faulty, seed = start()
model = MLP()
optimizer = torch.optim.SGD(model.parameters(), lr=1e-3)
for inputs, labels in vectors(seed):
    with torch.autocast("cpu", torch.float16):
        loss = F.cross_entropy(model(inputs), labels)
    optimizer.zero_grad()
    (loss * 128).backward()
    if not faulty:
        for parameter in model.parameters():
            parameter.grad /= 128
    optimizer.step()
