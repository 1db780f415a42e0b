"""The warm-up counts from zero instead of one, so every rate comes a step late."""

import torch
from batches import tokens
from decoder import Decoder
from loops import train
from variant import start

EXPECT = [{"cause": "optim.lr", "step": 0}]

faulty, seed = start()
model = Decoder()
optimizer = torch.optim.AdamW(model.parameters(), lr=1e-3)
first = 0 if faulty else 1
scheduler = torch.optim.lr_scheduler.LambdaLR(optimizer, lambda step: min(1.0, (step + first) / 4))
train(model, tokens(seed), optimizer, scheduler=scheduler)
