"""The sampler is never told the epoch, so the second epoch repeats the first one's order."""

import torch
from batches import as_dataset, vectors
from loops import train
from models import MLP
from torch.utils.data import DataLoader, DistributedSampler
from variant import start

EXPECT = [{"cause": "data.order", "step": 3}]

faulty, seed = start()
dataset = as_dataset(vectors(seed, steps=3, size=16))
sampler = DistributedSampler(dataset, num_replicas=1, rank=0, seed=seed)
model = MLP()
optimizer = torch.optim.Adam(model.parameters(), lr=1e-2)
for epoch in range(2):
    if not faulty:
        sampler.set_epoch(epoch)
    train(model, DataLoader(dataset, batch_size=16, sampler=sampler), optimizer)
