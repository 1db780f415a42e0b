"""The same pipeline twice, with dropout and a seed for each rank."""

import torch
from batches import tokens
from decoder import Decoder
from job import RANK, STEPS, start
from stages import Stage, train_stages
from torch.distributed.pipelining import Schedule1F1B

RANKS = (2, 2)

_, seed = start()
stage = Stage(Decoder(dropout=0.1), RANK)
torch.manual_seed(seed + 1 + RANK)
train_stages(Schedule1F1B, [stage], tokens(seed, STEPS, size=8))
