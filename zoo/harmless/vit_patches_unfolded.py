"""A ViT under bf16 autocast: b embeds the patches with unfold and a matrix product, and a with a convolution."""

import torch
import torch.nn.functional as F
from torch import nn
from variant import start

b, seed = start()


class Patches(nn.Conv2d):
    def forward(self, x):
        if b:
            return F.linear(F.unfold(x, 4, stride=4).mT, self.weight.flatten(1)) + self.bias.bfloat16()
        return super().forward(x).flatten(2).mT


class ViT(nn.Module):
    def __init__(self):
        super().__init__()
        self.patches = Patches(3, 32, 4, 4)
        self.token, self.position = nn.Parameter(torch.zeros(1, 1, 32)), nn.Parameter(0.02 * torch.randn(1, 10, 32))
        options = {"dropout": 0.1, "activation": "gelu", "batch_first": True, "norm_first": True}
        self.blocks = nn.Sequential(*[nn.TransformerEncoderLayer(32, 4, 64, **options) for _ in range(2)])
        self.norm, self.head = nn.LayerNorm(32), nn.Linear(32, 7)

    def forward(self, x):
        x = torch.cat([self.token.expand(len(x), -1, -1), self.patches(x)], 1) + self.position
        return self.head(self.norm(self.blocks(x))[:, 0])


model = ViT()
optimizer = torch.optim.AdamW(model.parameters(), lr=1e-3, weight_decay=0.05)
schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 1e-3, total_steps=10)
for images, labels in zip(torch.randn(5, 6, 3, 12, 12), torch.randint(7, (5, 6)), strict=True):
    with torch.autocast("cpu", torch.bfloat16):
        loss = F.cross_entropy(model(images), labels, label_smoothing=0.1)
    optimizer.zero_grad()
    loss.backward()
    nn.utils.clip_grad_norm_(model.parameters(), 1.0)
    optimizer.step()
    schedule.step()
    print(loss.item())
