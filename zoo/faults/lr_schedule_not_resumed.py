"""A resumed run builds its scheduler anew, and warms up a second time."""

import torch
from batches import vectors
from loops import saved_and_loaded, train
from models import MLP
from variant import start

EXPECT = [{"cause": "optim.lr", "step": 0}]
RANGES = ("3:6", "3:6")

faulty, seed = start()


def build():
    model = MLP()
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    return model, optimizer, torch.optim.lr_scheduler.LambdaLR(optimizer, lambda step: (step + 1) / 8)


data = vectors(seed)
model, optimizer, scheduler = build()
train(model, data[:3], optimizer, scheduler=scheduler)
if faulty:
    state = saved_and_loaded(model.state_dict())
    model, optimizer, scheduler = build()
    model.load_state_dict(state)
train(model, data[3:], optimizer, scheduler=scheduler)
