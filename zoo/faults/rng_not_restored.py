"""A resumed run restores the weights but not the generator's state."""

import torch
from batches import tokens
from loops import saved_and_loaded, train
from models import Recurrent
from variant import start

EXPECT = [{"cause": "rng.stream", "step": 0}]
RANGES = ("3:6", "3:6")

faulty, seed = start()
data = tokens(seed)
model = Recurrent(num_layers=2, dropout=0.3)
train(model, data[:3], torch.optim.SGD(model.parameters(), lr=0.5))
if faulty:
    state = saved_and_loaded(model.state_dict())
    torch.manual_seed(seed)
    model = Recurrent(num_layers=2, dropout=0.3)
    model.load_state_dict(state)
train(model, data[3:], torch.optim.SGD(model.parameters(), lr=0.5))
