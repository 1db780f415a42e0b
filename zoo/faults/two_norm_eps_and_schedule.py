"""The last norm has another epsilon, and the learning rate drops a step early."""

import torch
from batches import tokens
from decoder import Decoder
from loops import train
from variant import start

EXPECT = [{"cause": "model.forward", "step": 0, "where": "norm"}, {"cause": "optim.lr", "step": 3}]

faulty, seed = start()
model = Decoder()
model.norm.eps = 1e-3 if faulty else 1e-5
optimizer = torch.optim.AdamW(model.parameters(), lr=1e-3)
scheduler = torch.optim.lr_scheduler.StepLR(optimizer, step_size=3 if faulty else 4)
train(model, tokens(seed), optimizer, scheduler=scheduler)
