"""SimSiam: b returns the projections without detaching them, so the gradient flows through both branches.

https://github.com/lightly-ai/lightly/issues/559
"""

import torch
from torch import nn
from variant import start

EXPECT = [{"cause": "model.backward", "step": 0, "where": ""}]

b, seed = start()


class SimSiam(nn.Module):
    def __init__(self):
        super().__init__()
        self.encoder = nn.Sequential(
            nn.Linear(24, 32, bias=False),
            nn.BatchNorm1d(32),
            nn.ReLU(),
            nn.Linear(32, 16, bias=False),
            nn.BatchNorm1d(16, affine=False),
        )
        self.predictor = nn.Sequential(nn.Linear(16, 8, bias=False), nn.BatchNorm1d(8), nn.ReLU(), nn.Linear(8, 16))

    def forward(self, x1, x2):
        z1, z2 = self.encoder(x1), self.encoder(x2)
        p1, p2 = self.predictor(z1), self.predictor(z2)
        return (p1, p2, z1, z2) if b else (p1, p2, z1.detach(), z2.detach())


model, similarity = SimSiam(), nn.CosineSimilarity()
optimizer = torch.optim.SGD(model.parameters(), lr=0.05, momentum=0.9, weight_decay=1e-4)
for x in torch.randn(5, 16, 24):
    p1, p2, z1, z2 = model(x1=x + 0.2 * torch.randn_like(x), x2=x + 0.2 * torch.randn_like(x))
    loss = -(similarity(p1, z2).mean() + similarity(p2, z1).mean()) / 2
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    print(loss.item())
