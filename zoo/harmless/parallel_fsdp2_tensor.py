"""fully_shard over tensor parallelism, so that some weights are split twice along one axis."""

from batches import tokens
from decoder import Decoder
from job import STEPS, clip, mesh, share, start, train
from sharding import SplitAttention, fsdp2, tensor_parallel

RANKS = (1, 4)

parallel, seed = start()
model, batches = Decoder(SplitAttention), tokens(seed, STEPS, size=8)
if parallel:
    grid = mesh(data=2, tensor=2)
    fsdp2(tensor_parallel(model, grid["tensor"]), grid["data"])
    batches = share(batches, grid["data"])
train(model, batches, before_update=[clip])
