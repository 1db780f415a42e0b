"""The head starts from other weights, and Adam has another epsilon."""

import torch
from batches import vectors
from loops import train
from models import MLP
from torch import nn
from variant import start

EXPECT = [{"cause": "init.weights", "step": 0, "where": "head.weight"}, {"cause": "optim.eps", "step": 0, "where": "*"}]

faulty, seed = start()
model = MLP()
if faulty:
    nn.init.xavier_uniform_(model.head.weight)
train(model, vectors(seed), torch.optim.Adam(model.parameters(), lr=1e-3, eps=1e-6 if faulty else 1e-8))
