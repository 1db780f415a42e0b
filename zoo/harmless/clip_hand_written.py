"""clip_grad_norm_ against the same formula."""

import math

import torch
from batches import tokens
from loops import cross_entropy
from models import Recurrent
from torch import nn
from variant import start

changed, seed = start()
model = Recurrent()
optimizer = torch.optim.SGD(model.parameters(), lr=1.0)
for text, targets in tokens(seed):
    optimizer.zero_grad()
    cross_entropy(model(text), targets).backward()
    if changed:
        norm = math.sqrt(sum(parameter.grad.square().sum().item() for parameter in model.parameters()))
        for parameter in model.parameters():
            parameter.grad *= min(1.0, 0.05 / (norm + 1e-6))
    else:
        nn.utils.clip_grad_norm_(model.parameters(), 0.05)
    optimizer.step()
