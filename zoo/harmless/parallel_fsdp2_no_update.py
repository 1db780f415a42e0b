"""A script takes one backward pass to compare gradients, and has no optimizer."""

from batches import tokens
from decoder import Decoder
from job import finish, mesh, share, start
from loops import cross_entropy
from sharding import fsdp2

RANKS = (1, 2)


parallel, seed = start()
model = fsdp2(Decoder(), mesh()) if parallel else Decoder()
((inputs, targets),) = share(tokens(seed, 1, size=8))
cross_entropy(model(inputs), targets).backward()
finish(model)
