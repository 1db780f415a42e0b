"""FullyShardedDataParallel with nested wrapping. The optimizer sees only slices of flat parameters."""

from batches import tokens
from decoder import Decoder
from job import STEPS, share, start, train
from sharding import fsdp1

RANKS = (1, 2)

parallel, seed = start()
model = fsdp1(Decoder()) if parallel else Decoder()
train(model, share(tokens(seed, STEPS, size=8)))
