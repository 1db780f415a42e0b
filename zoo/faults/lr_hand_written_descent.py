"""A loop with no optimizer divides its rate by the batch size, although the loss is already a mean."""

import torch
import torch.nn.functional as F
from batches import vectors
from models import MLP
from torch import nn
from variant import start

EXPECT = [{"cause": "optim.lr", "step": 0}]

faulty, seed = start()
model = MLP(nn.Tanh)
for inputs, labels in vectors(seed):
    model.zero_grad()
    F.cross_entropy(model(inputs), labels).backward()
    with torch.no_grad():
        for parameter in model.parameters():
            parameter -= (0.1 / len(inputs) if faulty else 0.1) * parameter.grad
