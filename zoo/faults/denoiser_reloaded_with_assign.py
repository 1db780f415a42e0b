"""A denoiser reloads its checkpoint after 3 steps: b passes assign=True, so the optimizer keeps the old parameters.

https://github.com/pytorch/tutorials/pull/2522
"""

import copy

import torch
import torch.nn.functional as F
from torch import nn
from variant import start

EXPECT = [{"cause": "optim.frozen", "step": 3, "where": ["time.*", "net.*"]}]

b, seed = start()


class Denoiser(nn.Module):
    def __init__(self):
        super().__init__()
        self.time = nn.Embedding(20, 8)
        self.net = nn.Sequential(nn.Linear(12, 32), nn.Mish(), nn.Linear(32, 4))

    def forward(self, x, t):
        return self.net(torch.cat([x, self.time(t)], 1))


model = Denoiser()
optimizer = torch.optim.NAdam(model.parameters(), lr=2e-3)
kept = (1 - torch.linspace(0.01, 0.3, 20)).cumprod(0)[:, None]
for step, clean in enumerate(torch.randn(7, 16, 4).sign()):
    t, noise = torch.randint(20, (16,)), torch.randn_like(clean)
    loss = F.mse_loss(model(kept[t].sqrt() * clean + (1 - kept[t]).sqrt() * noise, t), noise)
    model.zero_grad()
    loss.backward()
    optimizer.step()
    print(loss.item())
    if step == 2:
        model.load_state_dict(copy.deepcopy(model.state_dict()), assign=b)
