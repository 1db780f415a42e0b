"""Gradient descent by hand through `.data`, which leaves the weights' version counters as they are."""

import torch
import torch.nn.functional as F
from digest import print_digest
from torch import nn

torch.manual_seed(0)
model = nn.Sequential(nn.Linear(16, 32), nn.Tanh(), nn.Linear(32, 1))
for _ in range(5):
    loss = F.mse_loss(model(torch.randn(8, 16)), torch.randn(8, 1))
    model.zero_grad()
    loss.backward()
    for parameter in model.parameters():
        parameter.data -= 0.05 * parameter.grad
print_digest(loss, model)
