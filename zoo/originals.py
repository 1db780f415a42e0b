"""The PyTorch models that the zoo ports to other frameworks, and their loop. `port_inputs.py` has the values."""

import port_inputs as given
import torch
import torch.nn.functional as F
from port_inputs import CHANNELS, CLASSES, FEATURES, HEADS, HIDDEN, INNER, LAYERS, LENGTH, VOCABULARY, WIDTH
from torch import nn


class MLP(nn.Module):
    def __init__(self, dropout=0.0):
        super().__init__()
        self.fc1 = nn.Linear(FEATURES, WIDTH)
        self.act1 = nn.ReLU()
        self.drop = nn.Dropout(dropout)
        self.fc2 = nn.Linear(WIDTH, WIDTH)
        self.act2 = nn.Tanh()
        self.head = nn.Linear(WIDTH, CLASSES)

    def forward(self, x):
        return self.head(self.act2(self.fc2(self.drop(self.act1(self.fc1(x))))))


class ConvNet(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv1 = nn.Conv2d(3, CHANNELS, 3, padding=1)
        self.bn1 = nn.BatchNorm2d(CHANNELS)
        self.relu = nn.ReLU()
        self.conv2 = nn.Conv2d(CHANNELS, CHANNELS, 3, stride=2, padding=1, bias=False)
        self.bn2 = nn.BatchNorm2d(CHANNELS)
        self.head = nn.Linear(CHANNELS, CLASSES)

    def forward(self, images):
        x = self.relu(self.bn1(self.conv1(images)))
        return self.head(self.relu(self.bn2(self.conv2(x))).mean((2, 3)))


class Attention(nn.Module):
    def __init__(self):
        super().__init__()
        self.qkv = nn.Linear(HIDDEN, 3 * HIDDEN)
        self.out = nn.Linear(HIDDEN, HIDDEN)

    def forward(self, x):
        q, k, v = (part.unflatten(-1, (HEADS, -1)).transpose(1, 2) for part in self.qkv(x).chunk(3, -1))
        return self.out(F.scaled_dot_product_attention(q, k, v, is_causal=True).transpose(1, 2).flatten(2))


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.norm1 = nn.LayerNorm(HIDDEN)
        self.attention = Attention()
        self.norm2 = nn.LayerNorm(HIDDEN)
        self.up = nn.Linear(HIDDEN, INNER)
        self.act = nn.GELU()
        self.down = nn.Linear(INNER, HIDDEN)

    def forward(self, x):
        x = x + self.attention(self.norm1(x))
        return x + self.down(self.act(self.up(self.norm2(x))))


class Transformer(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed = nn.Embedding(VOCABULARY, HIDDEN)
        self.positions = nn.Parameter(torch.zeros(LENGTH, HIDDEN))
        self.layers = nn.ModuleList(Block() for _ in range(LAYERS))
        self.norm = nn.LayerNorm(HIDDEN)
        self.head = nn.Linear(HIDDEN, VOCABULARY, bias=False)

    def forward(self, tokens):
        x = self.embed(tokens) + self.positions
        for layer in self.layers:
            x = layer(x)
        return self.head(self.norm(x))


def loaded(model, weights):
    model.load_state_dict(model.state_dict() | {name: torch.from_numpy(value) for name, value in weights.items()})
    return model


def mlp(seed, dropout=0.0):
    torch.manual_seed(seed)
    return loaded(MLP(dropout), given.mlp_weights(seed))


def conv_net(seed):
    return loaded(ConvNet(), given.conv_net_weights(seed))


def transformer(seed):
    return loaded(Transformer(), given.transformer_weights(seed))


def train(
    model, batches, optimizer="SGD", *, schedule=None, clip=None, accumulate=1, scaler=None, half=None, **settings
):
    """Trains on NumPy batches with cross-entropy.

    optimizer   a class's name in torch.optim, built with `settings`; lr is 0.01 unless they say otherwise
    schedule    the learning rate's factor, as a function of the step
    clip        the largest global norm of the gradients
    accumulate  batches to a step; their losses are averaged
    scaler      GradScaler's settings
    half        "float16" or "bfloat16", for autocast
    """
    optimizer = getattr(torch.optim, optimizer)(model.parameters(), **{"lr": 0.01, **settings})
    scheduler = schedule and torch.optim.lr_scheduler.LambdaLR(optimizer, schedule)
    scaler = torch.amp.GradScaler("cpu", enabled=scaler is not None, **(scaler or {}))
    for count, (inputs, targets) in enumerate(batches, 1):
        with torch.autocast("cpu", half and getattr(torch, half), enabled=half is not None):
            logits = model(torch.from_numpy(inputs))
            loss = F.cross_entropy(logits.flatten(0, -2), torch.from_numpy(targets).flatten())
        scaler.scale(loss if accumulate == 1 else loss / accumulate).backward()
        if count % accumulate:
            continue
        if clip:
            scaler.unscale_(optimizer)
            nn.utils.clip_grad_norm_(model.parameters(), clip)
        scaler.step(optimizer)
        scaler.update()
        optimizer.zero_grad()
        if scheduler:
            scheduler.step()
