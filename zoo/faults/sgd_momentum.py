"""Momentum is 0.99 instead of 0.9, which the first step doesn't use."""

import torch
from batches import vectors
from loops import train
from models import MLP
from variant import start

EXPECT = [{"cause": "optim.betas", "step": 1, "where": "*"}]

faulty, seed = start()
model = MLP()
train(model, vectors(seed), torch.optim.SGD(model.parameters(), lr=0.05, momentum=0.99 if faulty else 0.9))
