"""Every rank is given the whole batch. That wastes a rank, and trains as one process does."""

from batches import tokens
from decoder import Decoder
from job import STEPS, start, train
from torch.nn.parallel import DistributedDataParallel

RANKS = (1, 2)
CHECK = ["data.duplicate"]

parallel, seed = start()
model = DistributedDataParallel(Decoder()) if parallel else Decoder()
train(model, tokens(seed, STEPS, size=8))
