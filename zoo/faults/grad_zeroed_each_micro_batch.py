"""zero_grad sits inside the accumulation loop, so only the last micro-batch counts."""

import torch
from batches import micro_batches, tokens
from decoder import Decoder
from loops import cross_entropy
from variant import start

EXPECT = [{"cause": "grad.lost", "step": 0, "where": "*"}]

faulty, seed = start()
model = Decoder()
optimizer = torch.optim.AdamW(model.parameters(), lr=1e-3)
for batch in tokens(seed, steps=4, size=8):
    optimizer.zero_grad()
    for text, targets in micro_batches(*batch, 4):
        if faulty:
            optimizer.zero_grad()
        (cross_entropy(model(text), targets) / 4).backward()
    optimizer.step()
