"""An in-place ReLU at the start of a branch also changes the tensor that the skip connection adds."""

from batches import CLASSES, FEATURES, vectors
from loops import train
from torch import nn
from variant import start

EXPECT = [{"cause": "model.forward", "step": 0, "where": ["block", "block.relu"]}]

faulty, seed = start()


class PreActivation(nn.Module):
    def __init__(self):
        super().__init__()
        self.relu = nn.ReLU(inplace=faulty)
        self.linear = nn.Linear(32, 32)

    def forward(self, x):
        return x + self.linear(self.relu(x))


model = nn.Sequential()
model.add_module("stem", nn.Linear(FEATURES, 32))
model.add_module("block", PreActivation())
model.add_module("head", nn.Linear(32, CLASSES))
train(model, vectors(seed))
