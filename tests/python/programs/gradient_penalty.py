"""A critic with a gradient penalty, so that backward runs through the graph of an earlier backward."""

import torch
from digest import print_digest
from torch import nn

torch.manual_seed(0)
critic = nn.Sequential(nn.Linear(16, 32), nn.LayerNorm(32), nn.Softplus(), nn.Linear(32, 1))
optimizer = torch.optim.Adam(critic.parameters(), lr=1e-3, betas=(0.0, 0.9))
for _ in range(4):
    real, fake = torch.randn(8, 16) + 1, torch.randn(8, 16)
    mixed = torch.lerp(real, fake, torch.rand(8, 1)).requires_grad_()
    (slope,) = torch.autograd.grad(critic(mixed).sum(), mixed, create_graph=True)
    loss = critic(fake).mean() - critic(real).mean() + 10 * (slope.norm(dim=1) - 1).square().mean()
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
print_digest(loss, critic)
