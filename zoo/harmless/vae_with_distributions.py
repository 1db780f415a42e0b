"""A VAE: b samples and scores with torch.distributions, and a with the closed forms. Both draw the same noise."""

import torch
import torch.nn.functional as F
from torch import nn
from variant import start

b, seed = start()


class VAE(nn.Module):
    def __init__(self):
        super().__init__()
        self.encoder = nn.Sequential(nn.Linear(64, 40), nn.Softplus(), nn.Linear(40, 16))
        self.decoder = nn.Sequential(nn.Linear(8, 40), nn.Softplus(), nn.Linear(40, 64))

    def forward(self, x):
        mean, log_variance = self.encoder(x).chunk(2, 1)
        if b:
            posterior = torch.distributions.Normal(mean, log_variance.exp().sqrt())
            z = posterior.rsample()
            divergence = torch.distributions.kl_divergence(posterior, torch.distributions.Normal(0.0, 1.0))
        else:
            z = mean + torch.randn(mean.shape) * (log_variance / 2).exp()
            divergence = (mean**2 + log_variance.exp() - 1 - log_variance) / 2
        return self.decoder(z), divergence.sum(1)


model = VAE()
optimizer = torch.optim.Adamax(model.parameters(), lr=2e-3)
for step, x in enumerate((torch.rand(7, 12, 64) < 0.25).float()):
    logits, divergence = model(x)
    weight = min(1.0, (step + 1) / 4)
    if b:
        loss = (weight * divergence - torch.distributions.Bernoulli(logits=logits).log_prob(x).sum(1)).mean()
    else:
        loss = F.binary_cross_entropy_with_logits(logits, x, reduction="sum") / len(x) + weight * divergence.mean()
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    print(loss.item())
