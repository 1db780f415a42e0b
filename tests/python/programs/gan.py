"""Three rounds of a GAN; each of a round's two turns is a step."""

import torch
from digest import print_digest
from torch import nn

torch.manual_seed(0)
generator = nn.Sequential(nn.Linear(8, 32), nn.BatchNorm1d(32), nn.ReLU(), nn.Linear(32, 16))
critic = nn.Sequential(nn.utils.parametrizations.spectral_norm(nn.Linear(16, 32)), nn.LeakyReLU(0.2), nn.Linear(32, 1))
generator_optimizer = torch.optim.Adam(generator.parameters(), lr=2e-3, betas=(0.5, 0.999))
critic_optimizer = torch.optim.Adam(critic.parameters(), lr=2e-3, betas=(0.5, 0.999))
criterion = nn.BCEWithLogitsLoss()
for _ in range(3):
    critic.zero_grad()
    criterion(critic(torch.randn(8, 16) + 1), torch.ones(8, 1)).backward()
    fake = generator(torch.randn(8, 8))
    criterion(critic(fake.detach()), torch.zeros(8, 1)).backward()
    critic_optimizer.step()

    generator.zero_grad()
    loss = criterion(critic(fake), torch.ones(8, 1))
    loss.backward()
    generator_optimizer.step()
print_digest(loss, generator, critic)
