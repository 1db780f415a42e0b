"""RMSprop doesn't subtract the squared mean from its second moment."""

import torch
from batches import tokens
from loops import train
from models import Recurrent
from torch import nn
from variant import start

EXPECT = [{"cause": "optim.rule", "step": 0, "where": "*"}]

faulty, seed = start()
model = Recurrent(nn.GRU)
train(model, tokens(seed), torch.optim.RMSprop(model.parameters(), lr=1e-3, alpha=0.9, centered=not faulty))
