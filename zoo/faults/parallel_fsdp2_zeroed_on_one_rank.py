"""zero_grad is indented into the block that only rank 0 runs."""

from batches import tokens
from decoder import Decoder
from job import RANK, STEPS, adamw, finish, mesh, share, start
from loops import cross_entropy
from sharding import fsdp2

RANKS = (1, 2)
EXPECT = [{"cause": "grad.stale", "step": 1, "where": "*", "ranks": [1]}]

faulty, seed = start()
model = fsdp2(Decoder(), mesh()) if faulty else Decoder()
optimizer = adamw(model.parameters())
for text, targets in share(tokens(seed, STEPS, size=8)):
    cross_entropy(model(text), targets).backward()
    optimizer.step()
    if RANK == 0:
        optimizer.zero_grad()
finish(model)
