"""DistributedDataParallel with clipping, for longer than the steps that are recorded in detail."""

from batches import tokens
from decoder import Decoder
from job import clip, share, start, train
from torch.nn.parallel import DistributedDataParallel

RANKS = (1, 2)

parallel, seed = start()
model = DistributedDataParallel(Decoder()) if parallel else Decoder()
train(model, share(tokens(seed, steps=25, size=8)), before_update=[clip])
