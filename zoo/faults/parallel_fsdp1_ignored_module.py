"""FullyShardedDataParallel is told to ignore the positions, and nothing else reduces their gradient."""

from batches import tokens
from decoder import Decoder
from job import STEPS, share, start, train
from sharding import fsdp1

RANKS = (1, 2)
EXPECT = [{"cause": "grad.unsynced", "step": 0, "where": "position.weight"}]
CHECK = ["grad.unsynced"]

faulty, seed = start()
model = Decoder()
if faulty:
    model = fsdp1(model, use_orig_params=True, ignored_states=[model.position])
train(model, share(tokens(seed, STEPS, size=8)))
