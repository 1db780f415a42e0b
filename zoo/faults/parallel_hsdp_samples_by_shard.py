"""A rank picks its samples by its place among the shards, so both replicas read the same half of the batch."""

from batches import micro_batches, tokens
from decoder import Decoder
from job import STEPS, WORLD, mesh, start, train
from sharding import fsdp2

RANKS = (1, 4)
EXPECT = [{"cause": "data.duplicate", "step": 0}]
CHECK = ["data.duplicate"]

faulty, seed = start()
model, batches = Decoder(), tokens(seed, STEPS, size=8)
if faulty:
    grid = mesh(replica=2, shard=2)
    fsdp2(model, grid)
    batches = [micro_batches(*batch, WORLD)[grid.get_local_rank("shard")] for batch in batches]
train(model, batches)
