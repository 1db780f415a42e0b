"""Pretrained weights are copied parameter by parameter, which leaves out BatchNorm's running statistics."""

import torch
from batches import images
from loops import train
from models import ConvNet
from variant import start

EXPECT = [{"cause": "init.weights", "step": 0, "where": "bn*"}]

faulty, seed = start()
pretrained = ConvNet()
pretrained.bn.running_mean.normal_()
pretrained.bn.running_var.uniform_(0.5, 2.0)
model = ConvNet()
model.load_state_dict(dict(pretrained.named_parameters()) if faulty else pretrained.state_dict(), strict=False)
train(model, images(seed), torch.optim.SGD(model.parameters(), lr=0.05))
