"""A search over two widths: the first model is freed and a second one is trained in the same process."""

import torch
import torch.nn.functional as F
from digest import print_digest
from torch import nn


def train(width):
    model = nn.Sequential(nn.Linear(16, width), nn.ReLU(), nn.Linear(width, 4))
    optimizer = torch.optim.Adam(model.parameters(), lr=1e-2)
    for _ in range(3):
        loss = F.cross_entropy(model(torch.randn(8, 16)), torch.randint(4, (8,)))
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
    print_digest(loss, model)


torch.manual_seed(0)
train(24)
train(40)
