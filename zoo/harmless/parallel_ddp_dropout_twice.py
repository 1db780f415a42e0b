"""The same job twice, with dropout and a seed for each rank."""

import torch
from batches import tokens
from decoder import Decoder
from job import RANK, STEPS, share, start, train
from torch.nn.parallel import DistributedDataParallel

RANKS = (2, 2)

_, seed = start()
model = DistributedDataParallel(Decoder(dropout=0.1))
torch.manual_seed(seed + 1 + RANK)
train(model, share(tokens(seed, STEPS, size=8)))
