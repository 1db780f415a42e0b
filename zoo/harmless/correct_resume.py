"""An uninterrupted run against one rebuilt from a checkpoint of everything, compared from the checkpoint on."""

import torch
from batches import tokens
from decoder import Decoder
from loops import saved_and_loaded, train
from variant import start

RANGES = ("3:6", "3:6")

changed, seed = start()


def build():
    model = Decoder(dropout=0.1)
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-3)
    return model, optimizer, torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, T_max=8)


data = tokens(seed)
model, optimizer, scheduler = parts = build()
train(model, data[:3], optimizer, scheduler=scheduler)
if changed:
    states, rng = saved_and_loaded(([part.state_dict() for part in parts], torch.get_rng_state()))
    model, optimizer, scheduler = parts = build()
    for part, state in zip(parts, states, strict=True):
        part.load_state_dict(state)
    torch.set_rng_state(rng)
train(model, data[3:], optimizer, scheduler=scheduler)
