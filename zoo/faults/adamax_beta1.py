"""Adamax's beta1 is 0.9 instead of 0.5. The state differs at once, and the weights a step later."""

import torch
from batches import vectors
from loops import train
from models import MLP
from torch import nn
from variant import start

EXPECT = [{"cause": "optim.betas", "step": [0, 1], "where": "*"}]

faulty, seed = start()
model = MLP(nn.ELU)
train(model, vectors(seed), torch.optim.Adamax(model.parameters(), lr=1e-2, betas=(0.9 if faulty else 0.5, 0.999)))
