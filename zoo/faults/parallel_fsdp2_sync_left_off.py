"""One block's reduction is turned off for accumulation and never turned on, so its shards get no gradient."""

from batches import tokens
from decoder import Decoder
from job import STEPS, mesh, share, start, train
from sharding import fsdp2

RANKS = (1, 2)
EXPECT = [{"cause": "grad.missing", "step": 0, "where": "blocks.1.*"}]

faulty, seed = start()
model = Decoder()
if faulty:
    fsdp2(model, mesh()).blocks[1].set_requires_gradient_sync(False)
train(model, share(tokens(seed, STEPS, size=8)))
