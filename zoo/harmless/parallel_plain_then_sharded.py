"""One job trains the plain model on every rank and then the sharded one, and is compared with itself."""

import copy

from batches import tokens
from decoder import Decoder
from job import STEPS, adamw, mesh, share, start, train
from loops import cross_entropy
from sharding import fsdp2

RANKS = (2, 2)
RANGES = ("0:3", "3:6")

_, seed = start()
plain = Decoder()
twin = copy.deepcopy(plain)
optimizer = adamw(plain.parameters())
for inputs, targets in tokens(seed, STEPS, size=8):
    cross_entropy(plain(inputs), targets).backward()
    optimizer.step()
    optimizer.zero_grad()
train(fsdp2(twin, mesh()), share(tokens(seed, STEPS, size=8)))
