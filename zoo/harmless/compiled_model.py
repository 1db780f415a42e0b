"""An eager model against a compiled one, whose modules can't be seen and whose names gain a prefix."""

import torch
from batches import vectors
from loops import train
from models import MLP
from torch import nn
from variant import start

changed, seed = start()
model = MLP(nn.GELU)
train(torch.compile(model, backend="aot_eager") if changed else model, vectors(seed))
