"""Contiguous against channels-last images and weights."""

import torch
from batches import images
from loops import train
from models import ConvNet
from variant import start

changed, seed = start()
layout = torch.channels_last if changed else torch.contiguous_format
model = ConvNet().to(memory_format=layout)
train(model, [(image.contiguous(memory_format=layout), labels) for image, labels in images(seed, steps=8)])
