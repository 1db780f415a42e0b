"""A hook that damps the embedding's gradient is registered again in every epoch."""

import torch
from batches import tokens
from loops import train
from models import Recurrent
from torch import nn
from variant import start

EXPECT = [{"cause": "grad.scale", "step": 3, "where": "embed.weight"}]

faulty, seed = start()
model = Recurrent(nn.RNN)
optimizer = torch.optim.SGD(model.parameters(), lr=0.5)
for epoch in range(2):
    if faulty or epoch == 0:
        model.embed.weight.register_hook(lambda grad: 0.5 * grad)
    train(model, tokens(seed, steps=3), optimizer)
