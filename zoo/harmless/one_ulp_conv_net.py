"""Every weight of a net with ReLU and max-pooling starts one unit in the last place away."""

import torch
from batches import images
from loops import train
from models import ConvNet, nudge_by_one_ulp
from variant import start

changed, seed = start()
model = ConvNet()
if changed:
    nudge_by_one_ulp(model, seed)
train(model, images(seed, steps=8, size=16, side=16), torch.optim.Adam(model.parameters(), lr=1e-2))
