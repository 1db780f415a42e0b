"""RMSprop's smoothing constant is PyTorch's default, 0.99, where the reference has 0.9."""

import torch
from batches import images
from loops import train
from models import ConvNet
from variant import start

EXPECT = [{"cause": "optim.betas", "step": 0, "where": "*"}]

faulty, seed = start()
model = ConvNet()
train(model, images(seed), torch.optim.RMSprop(model.parameters(), lr=1e-3, alpha=0.99 if faulty else 0.9))
