"""Nesterov momentum is left off."""

import torch
from batches import images
from loops import train
from models import ConvNet
from variant import start

EXPECT = [{"cause": "optim.rule", "step": 0, "where": "*"}]

faulty, seed = start()
model = ConvNet()
train(model, images(seed), torch.optim.SGD(model.parameters(), lr=0.05, momentum=0.9, nesterov=not faulty))
