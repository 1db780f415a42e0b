"""Gradients are clipped while they still carry the loss scale."""

import torch
from batches import tokens
from decoder import Decoder
from loops import cross_entropy
from torch import nn
from variant import start

EXPECT = [{"cause": "grad.clip", "step": 0}]

faulty, seed = start()
model = Decoder()
optimizer = torch.optim.AdamW(model.parameters(), lr=1e-3)
scaler = torch.amp.GradScaler("cpu", init_scale=1024.0)
for text, targets in tokens(seed):
    with torch.autocast("cpu", torch.float16):
        loss = cross_entropy(model(text), targets)
    optimizer.zero_grad()
    scaler.scale(loss).backward()
    if not faulty:
        scaler.unscale_(optimizer)
    nn.utils.clip_grad_norm_(model.parameters(), 1.0)
    scaler.step(optimizer)
    scaler.update()
