"""A preview takes one batch from the training iterator, so the rest arrive a step early."""

import torch
from batches import tokens
from loops import train
from models import Recurrent
from torch import nn
from variant import start

EXPECT = [{"cause": "data.order", "step": 2}]

faulty, seed = start()
stream = iter(tokens(seed, steps=7))
model = Recurrent(nn.GRU)
optimizer = torch.optim.Adam(model.parameters(), lr=1e-2)
for step in range(6):
    if faulty and step == 2:
        print("preview", next(stream)[0][0])
    train(model, [next(stream)], optimizer)
