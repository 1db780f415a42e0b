"""One thread against three, which splits the sums over the batch in another way."""

import torch
from batches import images
from loops import train
from models import ConvNet
from variant import start

changed, seed = start()
torch.set_num_threads(3 if changed else 1)
model = ConvNet(channels=16)
train(model, images(seed, steps=4, size=16, side=16), torch.optim.SGD(model.parameters(), lr=0.05, momentum=0.9))
