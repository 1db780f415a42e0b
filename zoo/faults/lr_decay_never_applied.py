"""The scheduler is never stepped, which shows at its first milestone."""

import torch
from batches import images
from loops import train
from models import ConvNet
from variant import start

EXPECT = [{"cause": "optim.lr", "step": 4}]

faulty, seed = start()
model = ConvNet()
optimizer = torch.optim.SGD(model.parameters(), lr=0.1, momentum=0.9)
scheduler = torch.optim.lr_scheduler.MultiStepLR(optimizer, milestones=[4])
train(model, images(seed), optimizer, scheduler=None if faulty else scheduler)
