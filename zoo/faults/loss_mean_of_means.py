"""Accumulation averages each micro-batch's mean loss, although they hold different numbers of tokens.

A report of this kind of fault: https://github.com/ml-explore/mlx-lm/pull/1413
"""

import torch
from batches import micro_batches, tokens
from decoder import Decoder
from loops import cross_entropy
from variant import start

EXPECT = [{"cause": "loss.value", "step": 0}]

faulty, seed = start()
model = Decoder()
optimizer = torch.optim.AdamW(model.parameters(), lr=1e-3)
for text, targets in tokens(seed):
    targets[:2, 4:] = -100
    for part, part_targets in micro_batches(text, targets, 2):
        count = 2 * (part_targets != -100).sum() if faulty else (targets != -100).sum()
        (cross_entropy(model(part), part_targets, reduction="sum") / count).backward()
    optimizer.step()
    optimizer.zero_grad()
