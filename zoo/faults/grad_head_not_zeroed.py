"""The head has its own optimizer, whose zero_grad is missing."""

import torch
from batches import tokens
from loops import cross_entropy
from models import Recurrent
from variant import start

EXPECT = [{"cause": "grad.stale", "step": 1, "where": "head.*"}]

faulty, seed = start()
model = Recurrent()
body = torch.optim.Adam([*model.embed.parameters(), *model.rnn.parameters()], lr=1e-2)
head = torch.optim.SGD(model.head.parameters(), lr=0.1)
for text, targets in tokens(seed):
    cross_entropy(model(text), targets).backward()
    body.step()
    head.step()
    body.zero_grad()
    if not faulty:
        head.zero_grad()
