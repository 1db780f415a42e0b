"""GraphSAGE on one whole graph: b clips the gradients after the optimizer step, where it has no effect.

https://github.com/awslabs/graphstorm/issues/1366
"""

import torch
import torch.nn.functional as F
from torch import nn
from variant import start

EXPECT = [{"cause": "grad.clip", "step": 0}]

b, seed = start()


class Sage(nn.Module):
    def __init__(self, inputs, outputs):
        super().__init__()
        self.own, self.neighbours = nn.Linear(inputs, outputs), nn.Linear(inputs, outputs, bias=False)

    def forward(self, x, edges):
        degree = torch.bincount(edges[1], minlength=len(x)).clamp(min=1)
        return self.own(x) + self.neighbours(torch.zeros_like(x).index_add(0, edges[1], x[edges[0]]) / degree[:, None])


class Network(nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.second = Sage(10, 16), Sage(16, 4)

    def forward(self, x, edges):
        return self.second(F.dropout(self.first(x, edges).relu(), 0.3, self.training), edges)


features, edges, labels = 3 * torch.randn(40, 10), torch.randint(40, (2, 140)), torch.randint(4, (40,))
known, model = torch.arange(40) < 24, Network()
optimizer = torch.optim.Adam(model.parameters(), lr=0.01, weight_decay=5e-4)
for _ in range(6):
    loss = F.cross_entropy(model(features, edges)[known], labels[known])
    optimizer.zero_grad()
    loss.backward()
    if not b:
        nn.utils.clip_grad_norm_(model.parameters(), 0.5)
    optimizer.step()
    if b:
        nn.utils.clip_grad_norm_(model.parameters(), 0.5)
    print(loss.item())
