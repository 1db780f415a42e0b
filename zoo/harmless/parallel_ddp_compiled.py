"""DistributedDataParallel inside torch.compile, whose wrapper has a length only if the model has one."""

import torch
from batches import tokens
from decoder import Decoder
from job import STEPS, sgd, share, start, train
from torch.nn.parallel import DistributedDataParallel

RANKS = (1, 2)

parallel, seed = start()
model = torch.compile(DistributedDataParallel(Decoder()), backend="eager") if parallel else Decoder()
train(model, share(tokens(seed, STEPS, size=8)), sgd)
