"""Two replicas of two shards, with clipping."""

from batches import tokens
from decoder import Decoder
from job import STEPS, clip, mesh, share, start, train
from sharding import fsdp2

RANKS = (1, 4)

parallel, seed = start()
model = fsdp2(Decoder(), mesh(replica=2, shard=2)) if parallel else Decoder()
train(model, share(tokens(seed, STEPS, size=8)), before_update=[clip])
