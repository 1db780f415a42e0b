"""Another image decoder returns the channels as blue, green, red."""

import torch
from batches import images
from loops import train
from models import ConvNet
from variant import start

EXPECT = [{"cause": "data.values", "step": 0}]

faulty, seed = start()
data = [(image.flip(1) if faulty else image, labels) for image, labels in images(seed)]
model = ConvNet()
train(model, data, torch.optim.RMSprop(model.parameters(), lr=1e-3))
