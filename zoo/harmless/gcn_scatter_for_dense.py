"""A GCN: a multiplies by a dense normalised adjacency matrix, and b scatters messages along the edges."""

import torch
import torch.nn.functional as F
from torch import nn
from variant import start

b, seed = start()


class Convolution(nn.Module):
    def __init__(self, inputs, outputs):
        super().__init__()
        self.linear, self.bias = nn.Linear(inputs, outputs, bias=False), nn.Parameter(torch.zeros(outputs))

    def forward(self, x, edges):
        x, (source, target) = self.linear(x), edges
        scale = torch.bincount(target).float().rsqrt()
        if b:
            messages = x[source] * (scale[source] * scale[target])[:, None]
            return torch.zeros_like(x).index_add(0, target, messages) + self.bias
        adjacency = torch.zeros(len(x), len(x)).index_put_((target, source), torch.tensor(1.0), accumulate=True)
        return (scale[:, None] * adjacency * scale) @ x + self.bias


class GCN(nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = nn.ModuleList([Convolution(12, 24), Convolution(24, 24), Convolution(24, 5)])

    def forward(self, x, edges):
        for layer in self.layers[:-1]:
            x = F.dropout(layer(x, edges).relu(), 0.5, self.training)
        return self.layers[-1](x, edges).log_softmax(1)


links = torch.randint(60, (2, 150))
edges = torch.cat([links, links.flip(0), torch.arange(60).expand(2, -1)], 1)
features, labels, model = torch.randn(60, 12), torch.randint(5, (60,)), GCN()
optimizer = torch.optim.Adam(model.parameters(), lr=0.01, weight_decay=5e-4)
for _ in range(8):
    model.train()
    optimizer.zero_grad()
    loss = F.nll_loss(model(features, edges)[:30], labels[:30])
    loss.backward()
    optimizer.step()
    model.eval()
    with torch.inference_mode():
        accuracy = (model(features, edges).argmax(1) == labels)[30:].float().mean()
    print(loss.item(), accuracy.item())
