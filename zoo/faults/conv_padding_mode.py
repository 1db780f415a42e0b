"""One convolution pads by reflection instead of with zeros."""

import torch
from batches import images
from loops import train
from models import ConvNet
from torch import nn
from variant import start

EXPECT = [{"cause": "model.forward", "step": 0, "where": "block.conv2"}]

faulty, seed = start()
model = ConvNet()
model.block.conv2 = nn.Conv2d(8, 8, 3, padding=1, bias=False, padding_mode="reflect" if faulty else "zeros")
train(model, images(seed), autocast=torch.bfloat16)
