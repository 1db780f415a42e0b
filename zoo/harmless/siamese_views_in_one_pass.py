"""A siamese network with a contrastive loss: b sends both views through the tower at once, and a one by one."""

import torch
import torch.nn.functional as F
from torch import nn
from variant import start

b, seed = start()


class Siamese(nn.Module):
    def __init__(self):
        super().__init__()
        self.tower = nn.Sequential(
            nn.Conv2d(1, 8, 3), nn.GroupNorm(2, 8), nn.SiLU(), nn.AvgPool2d(2), nn.Flatten(), nn.Linear(128, 16)
        )
        self.log_scale = nn.Parameter(torch.tensor(2.0))

    def forward(self, left, right):
        left, right = self.tower(torch.cat([left, right])).chunk(2) if b else (self.tower(left), self.tower(right))
        return self.log_scale.exp() * F.normalize(left) @ F.normalize(right).T


model = Siamese()
optimizer = torch.optim.RAdam(model.parameters(), lr=3e-3)
for x in torch.randn(8, 10, 1, 10, 10):
    scores, labels = model(x + torch.randn_like(x), x + torch.randn_like(x)), torch.arange(10)
    loss = (F.cross_entropy(scores, labels) + F.cross_entropy(scores.T, labels)) / 2
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    print(loss.item())
