"""Rank 0 loads the averaged weights to validate them after the second step, and never puts its own back."""

import copy

from batches import tokens
from decoder import Decoder
from job import RANK, adamw, finish, share, start
from loops import cross_entropy
from torch.nn.parallel import DistributedDataParallel

RANKS = (1, 2)
EXPECT = [{"cause": ["replica.drift", "weights.values"], "step": [1, 2], "where": "*"}]
CHECK = ["replica.drift"]

faulty, seed = start()
model = DistributedDataParallel(Decoder()) if faulty else Decoder()
optimizer = adamw(model.parameters())
average = copy.deepcopy(model.state_dict())
for step, (text, targets) in enumerate(share(tokens(seed, steps=4, size=8))):
    cross_entropy(model(text), targets).backward()
    optimizer.step()
    optimizer.zero_grad()
    for name, weight in model.state_dict().items():
        average[name].lerp_(weight, 0.1)
    if faulty and RANK == 0 and step == 1:
        model.load_state_dict(average)
finish(model)
