"""520 steps. With `nan`, one sample of step 500 is all zeros, and `norm` divides by its length."""

import sys

import torch
from torch import nn


class Normalise(nn.Module):
    def forward(self, x):
        return x / x.abs().sum(1, keepdim=True)


torch.manual_seed(0)
model = nn.Sequential()
model.first, model.norm, model.head = nn.Linear(8, 16, bias=False), Normalise(), nn.Linear(16, 1)
for step in range(520):
    x = torch.randn(16, 8)
    if step == 500 and "nan" in sys.argv:
        x[3] = 0
    loss = nn.functional.mse_loss(model(x), x[:, :1])
    if "guard" in sys.argv and not loss.isfinite():
        break
    loss.backward()
    with torch.no_grad():
        for weight in model.parameters():
            weight -= 0.1 * weight.grad
            weight.grad = None
