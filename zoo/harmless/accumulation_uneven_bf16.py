"""One batch of 8 against micro-batches of 3, 3 and 2, weighted by their tokens, under bf16 autocast."""

import torch
from batches import micro_batches, tokens
from decoder import Decoder
from loops import cross_entropy
from torch import nn
from variant import start

changed, seed = start()
model = Decoder()
optimizer = torch.optim.AdamW(model.parameters(), lr=1e-3)
for text, targets in tokens(seed, steps=4, size=8):
    for part, part_targets in micro_batches(text, targets, 3 if changed else 1):
        with torch.autocast("cpu", torch.bfloat16):
            loss = cross_entropy(model(part), part_targets, reduction="sum") / targets.numel()
        loss.backward()
    nn.utils.clip_grad_norm_(model.parameters(), 0.25)
    optimizer.step()
    optimizer.zero_grad()
