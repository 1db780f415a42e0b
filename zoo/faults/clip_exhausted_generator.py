"""The generator of parameters is used up by the first step, so later ones clip nothing."""

import torch
import torch.nn.functional as F
from batches import images
from models import ConvNet
from torch import nn
from variant import start

EXPECT = [{"cause": "grad.clip", "step": 1}]

faulty, seed = start()
model = ConvNet()
optimizer = torch.optim.SGD(model.parameters(), lr=0.1, momentum=0.9)
parameters = model.parameters() if faulty else list(model.parameters())
for image, labels in images(seed):
    optimizer.zero_grad()
    F.cross_entropy(model(image), labels).backward()
    nn.utils.clip_grad_norm_(parameters, 0.1)
    optimizer.step()
