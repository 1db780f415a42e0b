"""A checkpoint's keys carry a wrapper's prefix, and strict=False quietly loads none of them."""

import torch
from batches import vectors
from loops import saved_and_loaded, train
from models import MLP
from variant import start

EXPECT = [{"cause": ["init.weights", "weights.values"], "step": 0, "where": "*"}]
RANGES = ("3:6", "3:6")

faulty, seed = start()
data = vectors(seed)
model = MLP()
train(model, data[:3], torch.optim.SGD(model.parameters(), lr=0.1))
state = saved_and_loaded({("module." if faulty else "") + name: value for name, value in model.state_dict().items()})

model = MLP()
model.load_state_dict(state, strict=False)
train(model, data[3:], torch.optim.SGD(model.parameters(), lr=0.1))
