"""Matrix factorisation: b's item table has max_norm, which rewrites rows in place when they are looked up.

Only the imported items, first seen in the third batch, are above the limit.
https://github.com/pytorch/pytorch/issues/26596
"""

import torch
import torch.nn.functional as F
from torch import nn
from variant import start

EXPECT = [{"cause": ["weights.values", "model.forward"], "step": 2, "where": ["items", "items.weight"]}]

b, seed = start()


class Factors(nn.Module):
    def __init__(self):
        super().__init__()
        self.users, self.items = nn.Embedding(30, 8), nn.Embedding(50, 8, max_norm=1.5 if b else None)
        self.offset = nn.Parameter(torch.tensor(3.0))
        nn.init.normal_(self.users.weight, std=0.1)
        nn.init.normal_(self.items.weight, std=0.1)

    def forward(self, user, item):
        return (self.users(user) * self.items(item)).sum(1) + self.offset


model = Factors()
model.items.weight.data[40:] = 2.5 * F.normalize(torch.randn(10, 8))
optimizer = torch.optim.Adagrad(model.parameters(), lr=0.03)
for step in range(6):
    user, item, rating = torch.randint(30, (24,)), torch.randint(40, (24,)), torch.randint(1, 6, (24,)).float()
    if step >= 2:
        item[:6] = torch.randint(40, 50, (6,))
    loss = F.mse_loss(model(user, item), rating)
    model.zero_grad()
    loss.backward()
    optimizer.step()
    print(loss.item())
