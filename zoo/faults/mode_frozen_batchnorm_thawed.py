"""model.train() undoes the freezing of the stem's BatchNorm."""

import torch
from batches import images
from loops import train
from models import ConvNet
from variant import start

EXPECT = [{"cause": "model.mode", "step": 0, "where": "bn"}]

faulty, seed = start()
model = ConvNet()
model.bn.eval()
if faulty:
    model.train()
train(model, images(seed), torch.optim.SGD(model.parameters(), lr=0.05))
