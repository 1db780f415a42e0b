"""BatchNorm's momentum is copied from a framework where it means the opposite. Only running statistics differ."""

import torch
from batches import images
from loops import train
from models import ConvNet
from variant import start

EXPECT = [{"cause": "model.forward", "step": 0, "where": "block.bn1*"}]

faulty, seed = start()
model = ConvNet()
model.block.bn1.momentum = 0.9 if faulty else 0.1
train(model, images(seed), torch.optim.SGD(model.parameters(), lr=0.05, momentum=0.9))
