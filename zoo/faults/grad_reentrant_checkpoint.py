"""Reentrant checkpointing gives a block no gradients when none of its inputs needs one."""

from batches import CLASSES, FEATURES, vectors
from loops import train
from torch import nn
from torch.utils.checkpoint import checkpoint
from variant import start

EXPECT = [{"cause": "grad.missing", "step": 0, "where": "stem.*"}]

faulty, seed = start()


class Checkpointed(nn.Module):
    def __init__(self):
        super().__init__()
        self.stem = nn.Sequential(nn.Linear(FEATURES, 32), nn.GELU())
        self.head = nn.Linear(32, CLASSES)

    def forward(self, x):
        return self.head(checkpoint(self.stem, x, use_reentrant=faulty))


train(Checkpointed(), vectors(seed))
