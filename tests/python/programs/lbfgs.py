"""L-BFGS, which runs forward and backward several times inside each of its three steps."""

import torch
import torch.nn.functional as F
from digest import print_digest
from torch import nn

torch.manual_seed(0)
model = nn.Sequential(nn.Linear(16, 32), nn.Tanh(), nn.Linear(32, 1))
optimizer = torch.optim.LBFGS(model.parameters(), max_iter=4, line_search_fn="strong_wolfe")
inputs, targets = torch.randn(32, 16), torch.randn(32, 1)


def closure():
    optimizer.zero_grad()
    loss = F.mse_loss(model(inputs), targets)
    loss.backward()
    return loss


for _ in range(3):
    loss = optimizer.step(closure)
print_digest(loss, model)
