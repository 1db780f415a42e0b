"""A rewritten layer is built with bias=False."""

import torch
from batches import vectors
from loops import train
from models import MLP
from torch import nn
from variant import start

EXPECT = [{"cause": "model.structure", "step": 0, "where": "fc2*"}]

faulty, seed = start()
model = MLP(nn.GELU)
if faulty:
    model.fc2.bias = None
train(model, vectors(seed), torch.optim.Adagrad(model.parameters(), lr=0.05))
