"""Named layers against the same layers in a Sequential."""

from batches import vectors
from loops import train
from models import MLP
from torch import nn
from variant import start

changed, seed = start()
model = MLP(dropout=0.1)
if changed:
    model = nn.Sequential(*model.children())
train(model, vectors(seed))
