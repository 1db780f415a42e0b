"""The optimizer is built inside the loop over epochs, so momentum starts from zero in each."""

import torch
from batches import images
from loops import train
from models import ConvNet
from variant import start

EXPECT = [{"cause": "optim.state", "step": 3, "where": "*"}]

faulty, seed = start()
model = ConvNet()
for epoch in range(2):
    if faulty or epoch == 0:
        optimizer = torch.optim.SGD(model.parameters(), lr=0.05, momentum=0.9)
    train(model, images(seed, steps=3), optimizer)
