"""The stem should start training at step 3, but the flag is set on the module instead of its parameters."""

import torch
from batches import images
from loops import train
from models import ConvNet
from variant import start

EXPECT = [{"cause": "grad.missing", "step": 3, "where": "stem.weight"}]

faulty, seed = start()
model = ConvNet()
optimizer = torch.optim.SGD(model.parameters(), lr=0.05, momentum=0.9)
data = images(seed)
model.stem.requires_grad_(False)
train(model, data[:3], optimizer)
if faulty:
    model.stem.requires_grad = True
else:
    model.stem.requires_grad_(True)
train(model, data[3:], optimizer)
