"""A resumed run loads the weights but not Adam's moments."""

import torch
from batches import tokens
from decoder import Decoder
from loops import saved_and_loaded, train
from variant import start

EXPECT = [{"cause": "optim.state", "step": 0, "where": "*"}]
RANGES = ("3:6", "3:6")

faulty, seed = start()
data = tokens(seed)
model = Decoder()
optimizer = torch.optim.AdamW(model.parameters(), lr=1e-3)
train(model, data[:3], optimizer)
state = saved_and_loaded({"model": model.state_dict(), "optimizer": optimizer.state_dict()})

model = Decoder()
optimizer = torch.optim.AdamW(model.parameters(), lr=1e-3)
model.load_state_dict(state["model"])
if not faulty:
    optimizer.load_state_dict(state["optimizer"])
train(model, data[3:], optimizer)
