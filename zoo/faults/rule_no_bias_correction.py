"""A hand-written Adam, with no optimizer object, leaves out the bias correction."""

import torch
import torch.nn.functional as F
from batches import vectors
from models import MLP
from torch import nn
from variant import start

EXPECT = [{"cause": "optim.rule", "step": 0, "where": "*"}]

faulty, seed = start()
model = MLP(nn.Tanh)
moments = {p: (torch.zeros_like(p), torch.zeros_like(p)) for p in model.parameters()}
for step, (inputs, labels) in enumerate(vectors(seed), start=1):
    model.zero_grad()
    F.cross_entropy(model(inputs), labels).backward()
    for parameter, (mean, square) in moments.items():
        mean.lerp_(parameter.grad, 0.1)
        square.lerp_(parameter.grad.square(), 0.001)
        if not faulty:
            mean, square = mean / (1 - 0.9**step), square / (1 - 0.999**step)
        parameter.data -= 1e-3 * mean / (square.sqrt() + 1e-8)
