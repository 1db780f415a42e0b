"""The learning rate is set on ZeroRedundancyOptimizer's inner optimizer, where each step overwrites it."""

import torch
from batches import tokens
from decoder import Decoder
from job import STEPS, adamw, finish, share, start
from loops import cross_entropy
from torch.distributed.optim import ZeroRedundancyOptimizer
from torch.nn.parallel import DistributedDataParallel

RANKS = (1, 2)
EXPECT = [{"cause": "optim.lr", "step": 1}]

faulty, seed = start()
model = DistributedDataParallel(Decoder()) if faulty else Decoder()
optimizer = (
    ZeroRedundancyOptimizer(model.parameters(), torch.optim.AdamW, lr=1e-3) if faulty else adamw(model.parameters())
)
for step, (text, targets) in enumerate(share(tokens(seed, STEPS, size=8))):
    for group in getattr(optimizer, "optim", optimizer).param_groups:
        group["lr"] = 1e-3 * 0.8**step
    cross_entropy(model(text), targets).backward()
    optimizer.step()
    optimizer.zero_grad()
finish(model)
