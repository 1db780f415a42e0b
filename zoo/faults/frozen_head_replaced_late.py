"""The head is replaced after the optimizer is built, so it has gradients and never moves."""

import torch
from batches import CLASSES, images
from loops import train
from models import ConvNet
from torch import nn
from variant import start

EXPECT = [{"cause": "optim.frozen", "step": 0, "where": "head.*"}]

faulty, seed = start()
model = ConvNet()
new_head = nn.Linear(8, CLASSES)
if not faulty:
    model.head = new_head
optimizer = torch.optim.SGD(model.parameters(), lr=0.05, momentum=0.9)
model.head = new_head
train(model, images(seed), optimizer)
