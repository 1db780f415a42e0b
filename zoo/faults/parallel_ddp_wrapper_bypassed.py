"""The loop calls the model that DistributedDataParallel wraps, so no gradient is reduced."""

from batches import tokens
from decoder import Decoder
from job import STEPS, share, start, train
from torch.nn.parallel import DistributedDataParallel

RANKS = (1, 2)
EXPECT = [{"cause": "grad.unsynced", "step": 0, "where": "*"}]
CHECK = ["grad.unsynced"]

faulty, seed = start()
model = Decoder()
if faulty:
    wrapped = DistributedDataParallel(model)
train(model, share(tokens(seed, STEPS, size=8)))
