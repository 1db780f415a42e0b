"""One batch of 16 against four micro-batches of 4."""

import torch
import torch.nn.functional as F
from batches import micro_batches, vectors
from models import MLP
from variant import start

changed, seed = start()
count = 4 if changed else 1
model = MLP()
optimizer = torch.optim.Adam(model.parameters(), lr=1e-2)
for batch in vectors(seed, size=16):
    for inputs, labels in micro_batches(*batch, count):
        (F.cross_entropy(model(inputs), labels) / count).backward()
    optimizer.step()
    optimizer.zero_grad()
