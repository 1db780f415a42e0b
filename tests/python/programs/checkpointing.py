"""Activation checkpointing with dropout: one block in the reentrant form, one in the other."""

import torch
import torch.nn.functional as F
from digest import print_digest
from torch import nn
from torch.utils.checkpoint import checkpoint


def block():
    return nn.Sequential(nn.LayerNorm(32), nn.Linear(32, 48), nn.GELU(), nn.Dropout(0.1), nn.Linear(48, 32))


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.stem = nn.Linear(16, 32)
        self.first = block()
        self.second = block()
        self.head = nn.Linear(32, 4)

    def forward(self, x):
        x = self.stem(x)
        x = x + checkpoint(self.first, x, use_reentrant=True)
        x = x + checkpoint(self.second, x, use_reentrant=False)
        return self.head(x)


torch.manual_seed(0)
model = Net()
optimizer = torch.optim.AdamW(model.parameters(), lr=1e-2)
for _ in range(4):
    loss = F.cross_entropy(model(torch.randn(8, 16)), torch.randint(4, (8,)))
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
print_digest(loss, model)
