"""DistributedDataParallel with two micro-batches on each rank, and no_sync for the first."""

import contextlib

from batches import micro_batches, tokens
from decoder import Decoder
from job import MAX_NORM, STEPS, finish, sgd, share, start
from loops import cross_entropy
from torch import nn
from torch.nn.parallel import DistributedDataParallel

RANKS = (1, 2)

parallel, seed = start()
model = DistributedDataParallel(Decoder()) if parallel else Decoder()
count = 2 if parallel else 1
optimizer = sgd(model.parameters())
for batch in share(tokens(seed, STEPS, size=8)):
    for index, (text, targets) in enumerate(micro_batches(*batch, count)):
        with model.no_sync() if index < count - 1 else contextlib.nullcontext():
            (cross_entropy(model(text), targets) / count).backward()
    nn.utils.clip_grad_norm_(model.parameters(), MAX_NORM)
    optimizer.step()
    optimizer.zero_grad()
finish(model)
