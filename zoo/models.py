"""Tiny networks of the classic kinds."""

import torch
from batches import CLASSES, FEATURES, VOCABULARY
from torch import nn

NOISE = 8


class MLP(nn.Module):
    def __init__(self, activation=nn.ReLU, dropout=0.0, width=32):
        super().__init__()
        self.fc1 = nn.Linear(FEATURES, width)
        self.act1 = activation()
        self.drop = nn.Dropout(dropout)
        self.fc2 = nn.Linear(width, width)
        self.act2 = activation()
        self.head = nn.Linear(width, CLASSES)

    def forward(self, x):
        return self.head(self.act2(self.fc2(self.drop(self.act1(self.fc1(x))))))


class Residual(nn.Module):
    def __init__(self, channels=8):
        super().__init__()
        self.conv1 = nn.Conv2d(channels, channels, 3, padding=1, bias=False)
        self.bn1 = nn.BatchNorm2d(channels)
        self.relu = nn.ReLU(inplace=True)
        self.conv2 = nn.Conv2d(channels, channels, 3, padding=1, bias=False)
        self.bn2 = nn.BatchNorm2d(channels)

    def branch(self, x):
        return self.bn2(self.conv2(self.relu(self.bn1(self.conv1(x)))))

    def forward(self, x):
        return self.relu(x + self.branch(x))


class ConvNet(nn.Module):
    def __init__(self, block=Residual, channels=8):
        super().__init__()
        self.stem = nn.Conv2d(3, channels, 3, padding=1, bias=False)
        self.bn = nn.BatchNorm2d(channels)
        self.relu = nn.ReLU(inplace=True)
        self.pool = nn.MaxPool2d(2)
        self.block = block(channels)
        self.head = nn.Linear(channels, CLASSES)

    def forward(self, images):
        return self.head(self.block(self.pool(self.relu(self.bn(self.stem(images))))).mean((2, 3)))


class Recurrent(nn.Module):
    def __init__(self, kind=nn.LSTM, **options):
        super().__init__()
        self.embed = nn.Embedding(VOCABULARY, 16)
        self.rnn = kind(16, 24, **{"batch_first": True, **options})
        self.head = nn.Linear(24, VOCABULARY)

    def forward(self, tokens):
        return self.head(self.rnn(self.embed(tokens))[0])


class Generator(nn.Module):
    def __init__(self):
        super().__init__()
        self.expand = nn.Linear(NOISE, 32)
        self.norm = nn.BatchNorm1d(32)
        self.to_sample = nn.Linear(32, FEATURES)

    def forward(self, noise):
        return self.to_sample(torch.relu(self.norm(self.expand(noise))))


class Critic(nn.Module):
    def __init__(self, slope=0.2):
        super().__init__()
        self.critic_in = nn.Linear(FEATURES, 32)
        self.leaky = nn.LeakyReLU(slope)
        self.critic_out = nn.Linear(32, 1)

    def forward(self, samples):
        return self.critic_out(self.leaky(self.critic_in(samples)))


@torch.no_grad()
def nudge_by_one_ulp(model, seed):
    """Moves each weight to one of its two neighbouring floats. Zeros stay, as no rounding would move them."""
    generator = torch.Generator().manual_seed(seed)
    for parameter in model.parameters():
        towards = parameter * 2 * torch.randint(2, parameter.shape, generator=generator)
        parameter.copy_(parameter.nextafter(towards))
