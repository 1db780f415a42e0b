"""The critic is zeroed right after its own step, so what the generator's turn leaves behind enters its next one."""

import torch
from batches import vectors
from loops import critic_loss, non_saturating_loss
from models import NOISE, Critic, Generator
from variant import start

EXPECT = [{"cause": "grad.stale", "step": 2, "where": "*critic_*"}]

faulty, seed = start()
generator, critic = Generator(), Critic()
generator_optimizer = torch.optim.RMSprop(generator.parameters(), lr=1e-3)
critic_optimizer = torch.optim.RMSprop(critic.parameters(), lr=1e-3)
for real, _ in vectors(seed, steps=3):
    if not faulty:
        critic_optimizer.zero_grad()
    fake = generator(torch.randn(len(real), NOISE))
    critic_loss(critic, real, fake.detach()).backward()
    critic_optimizer.step()
    critic_optimizer.zero_grad()

    non_saturating_loss(critic(fake)).backward()
    generator_optimizer.step()
    generator_optimizer.zero_grad()
