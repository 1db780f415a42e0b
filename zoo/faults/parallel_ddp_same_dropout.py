"""All ranks keep the seed that built the model, so they draw the same dropout masks."""

import torch
from batches import tokens
from decoder import Decoder
from job import RANK, STEPS, share, start, train
from torch.nn.parallel import DistributedDataParallel

RANKS = (2, 2)
EXPECT = [{"cause": "rng.shared", "step": 0}]
CHECK = ["rng.shared"]

faulty, seed = start()
model = DistributedDataParallel(Decoder(dropout=0.1))
torch.manual_seed(seed + 1 + (0 if faulty else RANK))
train(model, share(tokens(seed, STEPS, size=8)))
