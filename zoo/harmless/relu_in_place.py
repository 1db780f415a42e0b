"""ReLU out of place against in place."""

from functools import partial

import torch
from batches import vectors
from loops import train
from models import MLP
from torch import nn
from variant import start

changed, seed = start()
model = MLP(partial(nn.ReLU, inplace=changed))
train(model, vectors(seed), torch.optim.RMSprop(model.parameters(), lr=1e-3))
