"""DistributedDataParallel on two ranks, each with half of the batch."""

from batches import tokens
from decoder import Decoder
from job import STEPS, share, start, train
from torch.nn.parallel import DistributedDataParallel

RANKS = (1, 2)

parallel, seed = start()
model = DistributedDataParallel(Decoder()) if parallel else Decoder()
train(model, share(tokens(seed, STEPS, size=8)))
