"""An MLP-Mixer: b has one fused AdamW for each parameter, stepped by a hook during backward, and a one plain AdamW."""

import torch
import torch.nn.functional as F
from torch import nn
from variant import start

b, seed = start()


def mlp(width):
    return nn.Sequential(nn.Linear(width, 24), nn.GELU(), nn.Linear(24, width))


class Mixer(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed, self.head = nn.Linear(6, 16), nn.Linear(16, 5)
        self.norm1, self.tokens, self.norm2, self.channels = nn.LayerNorm(16), mlp(8), nn.LayerNorm(16), mlp(16)

    def forward(self, x):
        x = self.embed(x)
        x = x + self.tokens(self.norm1(x).mT).mT
        return self.head((x + self.channels(self.norm2(x))).mean(1))


def update(parameter):
    optimizers[parameter].step()
    optimizers[parameter].zero_grad()


model = Mixer()
if b:
    optimizers = {p: torch.optim.AdamW([p], lr=2e-3, fused=True) for p in model.parameters()}
    for p in optimizers:
        p.register_post_accumulate_grad_hook(update)
else:
    optimizer = torch.optim.AdamW(model.parameters(), lr=2e-3)
for x, tags in zip(torch.randn(6, 10, 8, 6), torch.randint(2, (6, 10, 5)), strict=True):
    loss = F.multilabel_soft_margin_loss(model(x), tags.float())
    loss.backward()
    if not b:
        optimizer.step()
        optimizer.zero_grad()
    print(loss.item())
