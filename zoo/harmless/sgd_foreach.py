"""Nesterov SGD one parameter at a time against its foreach form, which overwrites the gradients as it goes."""

import torch
from batches import images
from loops import train
from models import ConvNet
from variant import start

changed, seed = start()
model = ConvNet()
train(model, images(seed), torch.optim.SGD(model.parameters(), lr=0.05, momentum=0.9, nesterov=True, foreach=changed))
