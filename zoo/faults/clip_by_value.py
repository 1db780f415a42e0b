"""Each element is clipped, instead of the norm of all gradients."""

import torch
import torch.nn.functional as F
from batches import vectors
from models import MLP
from torch import nn
from variant import start

EXPECT = [{"cause": "grad.clip", "step": 0}]

faulty, seed = start()
clip = nn.utils.clip_grad_value_ if faulty else nn.utils.clip_grad_norm_
model = MLP()
optimizer = torch.optim.SGD(model.parameters(), lr=0.5)
for inputs, labels in vectors(seed):
    optimizer.zero_grad()
    F.cross_entropy(model(inputs), labels).backward()
    clip(model.parameters(), 0.02)
    optimizer.step()
