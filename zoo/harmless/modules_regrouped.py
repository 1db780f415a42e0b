"""The layers of a conv net are regrouped into a backbone and a classifier, with modules for the pooling."""

import torch
from batches import images
from loops import train
from models import ConvNet
from torch import nn
from variant import start

changed, seed = start()
model = ConvNet()
if changed:
    stem = nn.Sequential(model.stem, model.bn, model.relu, model.pool)
    classifier = nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Flatten(), model.head)
    model = nn.Sequential(nn.Sequential(stem, model.block), classifier)
train(model, images(seed), torch.optim.SGD(model.parameters(), lr=0.05, momentum=0.9))
