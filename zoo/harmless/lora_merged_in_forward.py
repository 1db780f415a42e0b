"""LoRA on a frozen residual MLP: b adds the low-rank product to the weight first, and a adds two branches' outputs."""

import torch
import torch.nn.functional as F
from torch import nn
from variant import start

b, seed = start()


class LoRA(nn.Module):
    def __init__(self, inputs, outputs):
        super().__init__()
        self.base = nn.Linear(inputs, outputs).requires_grad_(False)
        self.down, self.up = nn.Linear(inputs, 4, bias=False), nn.Linear(4, outputs, bias=False)
        nn.init.zeros_(self.up.weight)

    def forward(self, x):
        if b:
            return F.linear(x, self.base.weight + 4 * self.up.weight @ self.down.weight, self.base.bias)
        return self.base(x) + 4 * self.up(self.down(x))


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.norm, self.expand, self.reduce = nn.LayerNorm(24).requires_grad_(False), LoRA(24, 48), LoRA(48, 24)

    def forward(self, x):
        return x + self.reduce(F.gelu(self.expand(self.norm(x))))


model = nn.Sequential(Block(), Block(), nn.Linear(24, 3))
optimizer = torch.optim.AdamW([p for p in model.parameters() if p.requires_grad], lr=3e-3)
for x in torch.randn(8, 16, 24):
    loss = F.cross_entropy(model(x), x[:, :3].argmax(1))
    loss.backward()
    optimizer.step()
    optimizer.zero_grad()
    print(loss.item())
