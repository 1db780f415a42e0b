"""ZeroRedundancyOptimizer: each rank's optimizer holds some of the parameters."""

from functools import partial

import torch
from batches import tokens
from decoder import Decoder
from job import STEPS, adamw, clip, share, start, train
from torch.distributed.optim import ZeroRedundancyOptimizer
from torch.nn.parallel import DistributedDataParallel

RANKS = (1, 2)

parallel, seed = start()
model = DistributedDataParallel(Decoder()) if parallel else Decoder()
optimizer = partial(ZeroRedundancyOptimizer, optimizer_class=torch.optim.AdamW, lr=1e-3) if parallel else adamw
train(model, share(tokens(seed, STEPS, size=8)), optimizer, before_update=[clip])
