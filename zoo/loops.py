"""Plain training loops, for the cases that differ somewhere else."""

import io

import torch
import torch.nn.functional as F
from models import NOISE


def cross_entropy(logits, targets, **options):
    return F.cross_entropy(logits.flatten(0, -2), targets.flatten(), **options)


def train(model, batches, optimizer=None, criterion=cross_entropy, scheduler=None, autocast=None):
    optimizer = optimizer or torch.optim.AdamW(model.parameters(), lr=1e-3)
    for inputs, targets in batches:
        optimizer.zero_grad()
        with torch.autocast("cpu", autocast, enabled=autocast is not None):
            loss = criterion(model(inputs), targets)
        loss.backward()
        optimizer.step()
        if scheduler:
            scheduler.step()


def train_fp16(model, batches, optimizer, scaler):
    for inputs, targets in batches:
        optimizer.zero_grad()
        with torch.autocast("cpu", torch.float16):
            loss = cross_entropy(model(inputs), targets)
        scaler.scale(loss).backward()
        scaler.step(optimizer)
        scaler.update()


def critic_loss(critic, real, fake):
    return F.softplus(-critic(real)).mean() + F.softplus(critic(fake)).mean()


def non_saturating_loss(scores):
    return F.softplus(-scores).mean()


def train_gan(generator, critic, batches, generator_loss=non_saturating_loss, **adam):
    """Each batch takes two steps: the critic's turn, then the generator's."""
    generator_optimizer = torch.optim.Adam(generator.parameters(), lr=2e-3, betas=(0.5, 0.999), **adam)
    critic_optimizer = torch.optim.Adam(critic.parameters(), lr=2e-3, betas=(0.5, 0.999), **adam)
    for real, _ in batches:
        fake = generator(torch.randn(len(real), NOISE))
        critic_optimizer.zero_grad()
        critic_loss(critic, real, fake.detach()).backward()
        critic_optimizer.step()
        generator_optimizer.zero_grad()
        generator_loss(critic(fake)).backward()
        generator_optimizer.step()


def saved_and_loaded(state):
    file = io.BytesIO()
    torch.save(state, file)
    file.seek(0)
    return torch.load(file)
