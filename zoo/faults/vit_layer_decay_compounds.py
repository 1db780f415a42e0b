"""A ViT with layer-wise learning rates: b applies the layers' factors again after every step, and a only once.

https://github.com/jaehyunnn/ViTPose_pytorch/issues/20
"""

import torch
import torch.nn.functional as F
from torch import nn
from variant import start

EXPECT = [{"cause": "optim.lr", "step": 1, "where": ["patches.*", "position", "blocks.*"]}]

b, seed = start()


class ViT(nn.Module):
    def __init__(self):
        super().__init__()
        self.patches, self.position = nn.Conv2d(3, 16, 4, 4), nn.Parameter(0.02 * torch.randn(1, 9, 16))
        options = {"dropout": 0.0, "activation": "gelu", "batch_first": True, "norm_first": True}
        self.blocks = nn.Sequential(*[nn.TransformerEncoderLayer(16, 2, 32, **options) for _ in range(2)])
        self.head = nn.Sequential(nn.LayerNorm(16), nn.Linear(16, 4))

    def forward(self, x):
        return self.head(self.blocks(self.patches(x).flatten(2).mT + self.position).mean(1))


def apply_layer_decay():
    for depth, group in enumerate(reversed(optimizer.param_groups)):
        group["lr"] *= 0.75**depth


model = ViT()
layers = [[model.position, *model.patches.parameters()], *(m.parameters() for m in [*model.blocks, model.head])]
optimizer = torch.optim.AdamW([{"params": layer} for layer in layers], lr=1e-3, weight_decay=0.05)
apply_layer_decay()
for images, keypoints in zip(torch.randn(5, 6, 3, 12, 12), torch.rand(5, 6, 4), strict=True):
    loss = F.smooth_l1_loss(model(images), keypoints)
    loss.backward()
    optimizer.step()
    optimizer.zero_grad()
    if b:
        apply_layer_decay()
    print(loss.item())
