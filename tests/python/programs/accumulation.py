"""Twelve micro-batches, three to a step."""

import torch
import torch.nn.functional as F
from digest import print_digest
from torch import nn

torch.manual_seed(0)
model = nn.Sequential(nn.Linear(16, 32), nn.LayerNorm(32), nn.Tanh(), nn.Linear(32, 4))
optimizer = torch.optim.Adam(model.parameters(), lr=1e-2, fused=True)
for index in range(12):
    loss = F.cross_entropy(model(torch.randn(4, 16)), torch.randint(4, (4,))) / 3
    loss.backward()
    if index % 3 == 2:
        optimizer.step()
        optimizer.zero_grad(set_to_none=False)
print_digest(loss, model)
