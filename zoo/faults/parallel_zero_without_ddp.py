"""ZeroRedundancyOptimizer is trusted to reduce gradients. The weights stay equal, but each sees one rank's samples."""

from functools import partial

import torch
from batches import tokens
from decoder import Decoder
from job import STEPS, adamw, share, start, train
from torch.distributed.optim import ZeroRedundancyOptimizer

RANKS = (1, 2)
EXPECT = [{"cause": "grad.unsynced", "step": 0, "where": "*"}]
CHECK = ["grad.unsynced"]

faulty, seed = start()
optimizer = partial(ZeroRedundancyOptimizer, optimizer_class=torch.optim.AdamW, lr=1e-3) if faulty else adamw
train(Decoder(), share(tokens(seed, STEPS, size=8)), optimizer)
