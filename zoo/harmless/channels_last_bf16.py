"""Contiguous against channels-last, under bf16 autocast, where max-pooling sees many ties."""

import torch
from batches import images
from loops import train
from models import ConvNet
from variant import start

changed, seed = start()
layout = torch.channels_last if changed else torch.contiguous_format
model = ConvNet().to(memory_format=layout)
data = [(image.contiguous(memory_format=layout), labels) for image, labels in images(seed)]
train(model, data, torch.optim.SGD(model.parameters(), lr=0.05, momentum=0.9), autocast=torch.bfloat16)
