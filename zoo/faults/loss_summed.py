"""The loss is summed over the batch instead of averaged."""

import torch
from batches import vectors
from loops import train
from models import MLP
from torch import nn
from variant import start

EXPECT = [{"cause": "loss.value", "step": 0}]

faulty, seed = start()
criterion = nn.CrossEntropyLoss(reduction="sum" if faulty else "mean")
model = MLP()
train(model, vectors(seed), torch.optim.SGD(model.parameters(), lr=0.02), criterion)
