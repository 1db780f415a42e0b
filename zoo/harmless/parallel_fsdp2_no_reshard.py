"""fully_shard that keeps the gathered weights until the backward pass, with SGD."""

from batches import tokens
from decoder import Decoder
from job import STEPS, mesh, sgd, share, start, train
from sharding import fsdp2

RANKS = (1, 2)

parallel, seed = start()
model = fsdp2(Decoder(), mesh(), reshard_after_forward=False) if parallel else Decoder()
train(model, share(tokens(seed, STEPS, size=8)), sgd)
