"""A VAE: b draws the latent noise with rand_like, where a uses randn_like.

https://github.com/dferendo/RecommendationSystem/issues/3
"""

import torch
import torch.nn.functional as F
from torch import nn
from variant import start

EXPECT = [{"cause": ["rng.stream", "model.forward"], "step": 0, "where": "latent"}]

b, seed = start()


class Latent(nn.Module):
    def __init__(self):
        super().__init__()
        self.mean, self.log_variance = nn.Linear(32, 6), nn.Linear(32, 6)

    def forward(self, h):
        mean, log_variance = self.mean(h), self.log_variance(h)
        noise = torch.rand_like(mean) if b else torch.randn_like(mean)
        return mean + noise * (0.5 * log_variance).exp(), mean, log_variance


class VAE(nn.Module):
    def __init__(self):
        super().__init__()
        self.encoder = nn.Sequential(nn.Linear(49, 32), nn.ReLU())
        self.latent = Latent()
        self.decoder = nn.Sequential(nn.Linear(6, 32), nn.ReLU(), nn.Linear(32, 49), nn.Sigmoid())

    def forward(self, x):
        z, mean, log_variance = self.latent(self.encoder(x))
        return self.decoder(z), mean, log_variance


model = VAE()
optimizer = torch.optim.Adam(model.parameters(), lr=1e-3)
for x in (torch.rand(5, 16, 49) < 0.3).float():
    optimizer.zero_grad()
    rebuilt, mean, log_variance = model(x)
    divergence = -0.5 * (1 + log_variance - mean**2 - log_variance.exp()).sum()
    loss = F.binary_cross_entropy(rebuilt, x, reduction="sum") + divergence
    loss.backward()
    optimizer.step()
    print(loss.item())
