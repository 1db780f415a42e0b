"""The sampler is given a rank from the wrong group, so both tensor-parallel groups read the same half."""

from batches import micro_batches, tokens
from decoder import Decoder
from job import STEPS, mesh, start, train
from sharding import SplitAttention, fsdp2, tensor_parallel

RANKS = (1, 4)
EXPECT = [{"cause": "data.duplicate", "step": 0}]
CHECK = ["data.duplicate"]

faulty, seed = start()
model, batches = Decoder(SplitAttention), tokens(seed, STEPS, size=8)
if faulty:
    grid = mesh(data=2, tensor=2)
    fsdp2(tensor_parallel(model, grid["tensor"]), grid["data"])
    # The first rank of each tensor-parallel group reads for it, and passes the sampler its rank in that group: 0.
    batches = [micro_batches(*batch, 2)[0] for batch in batches]
train(model, batches)
