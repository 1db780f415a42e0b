"""Each parameter's gradient is clipped to the threshold on its own."""

import torch
from batches import tokens
from loops import cross_entropy
from models import Recurrent
from torch import nn
from variant import start

EXPECT = [{"cause": "grad.clip", "step": 0}]

faulty, seed = start()
model = Recurrent()
optimizer = torch.optim.SGD(model.parameters(), lr=1.0)
for text, targets in tokens(seed):
    optimizer.zero_grad()
    cross_entropy(model(text), targets).backward()
    for group in model.parameters() if faulty else [model.parameters()]:
        nn.utils.clip_grad_norm_(group, 0.05)
    optimizer.step()
