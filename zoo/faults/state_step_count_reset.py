"""The moments are restored from a checkpoint, but the step count that corrects their bias starts again."""

import torch
from batches import vectors
from loops import saved_and_loaded, train
from models import MLP
from variant import start

EXPECT = [{"cause": "optim.state", "step": 4, "where": "*"}]

faulty, seed = start()
data = vectors(seed, steps=7)
model = MLP()
optimizer = torch.optim.Adam(model.parameters(), lr=1e-2)
train(model, data[:4], optimizer)
saved = saved_and_loaded(optimizer.state_dict())
if faulty:
    for state in saved["state"].values():
        state["step"].zero_()
optimizer.load_state_dict(saved)
train(model, data[4:], optimizer)
