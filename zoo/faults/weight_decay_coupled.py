"""Adam with weight_decay adds it to the gradient, where the reference's AdamW decays the weights directly."""

import torch
from batches import vectors
from loops import train
from models import MLP
from torch import nn
from variant import start

EXPECT = [{"cause": ["optim.weight_decay", "optim.rule"], "step": 0, "where": "*"}]

faulty, seed = start()
model = MLP(nn.GELU)
kind = torch.optim.Adam if faulty else torch.optim.AdamW
train(model, vectors(seed), kind(model.parameters(), lr=1e-3, weight_decay=0.1))
