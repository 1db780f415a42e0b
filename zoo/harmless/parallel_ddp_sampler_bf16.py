"""A DistributedSampler deals the samples out in turn, under bfloat16 autocast."""

import torch
from batches import as_dataset, tokens
from decoder import Decoder
from job import RANK, STEPS, WORLD, start, train
from torch.nn.parallel import DistributedDataParallel
from torch.utils.data import DataLoader, DistributedSampler

RANKS = (1, 2)

parallel, seed = start()
model = DistributedDataParallel(Decoder(), gradient_as_bucket_view=True) if parallel else Decoder()
dataset = as_dataset(tokens(seed, STEPS, size=8))
sampler = DistributedSampler(dataset, WORLD, RANK, seed=seed)
train(model, DataLoader(dataset, 8 // WORLD, sampler=sampler), autocast=torch.bfloat16)
