"""Sparse embedding gradients with repeated rows, and two optimizers that share each step."""

import torch
import torch.nn.functional as F
from digest import print_digest
from torch import nn

torch.manual_seed(0)
model = nn.Sequential(nn.Embedding(40, 8, sparse=True), nn.Flatten(), nn.Linear(48, 4))
optimizers = [torch.optim.SparseAdam(model[0].parameters(), lr=1e-2), torch.optim.Adam(model[2].parameters(), lr=1e-2)]
for _ in range(4):
    loss = F.cross_entropy(model(torch.randint(40, (8, 6))), torch.randint(4, (8,)))
    model.zero_grad()
    loss.backward()
    for optimizer in optimizers:
        optimizer.step()
print_digest(loss, model)
