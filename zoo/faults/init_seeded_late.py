"""The seed is set after the model is built, so the weights come from whatever state the generator had."""

import torch
from batches import vectors
from loops import train
from models import MLP
from variant import start

EXPECT = [{"cause": "init.weights", "step": 0, "where": "*"}]

faulty, seed = start()
torch.manual_seed(seed + 1 if faulty else seed)
model = MLP()
torch.manual_seed(seed)
train(model, vectors(seed))
