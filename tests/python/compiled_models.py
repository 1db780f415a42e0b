"""A small decoder, and the ways in which people compile one."""

import math
import os

import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.checkpoint import checkpoint

WIDTH, HEADS, VOCABULARY = 16, 2, 24


class HalfGradient(torch.autograd.Function):
    @staticmethod
    def forward(context, x, factor):
        context.factor = factor
        return x.clone()

    @staticmethod
    def backward(context, gradient):
        return gradient * context.factor, None


class Attention(nn.Module):
    def __init__(self, scale):
        super().__init__()
        self.qkv, self.out = nn.Linear(WIDTH, 3 * WIDTH), nn.Linear(WIDTH, WIDTH)
        self.factor = lambda: scale / math.sqrt(WIDTH // HEADS)

    def forward(self, x):
        q, k, v = self.qkv(x).unflatten(-1, (3, HEADS, -1)).permute(2, 0, 3, 1, 4)
        mixed = F.scaled_dot_product_attention(q, k, v, is_causal=True, scale=self.factor())
        return self.out(mixed.transpose(1, 2).flatten(2)), k


class Activation(nn.Module):
    def __init__(self, gradient_factor):
        super().__init__()
        self.factor = lambda: gradient_factor

    def forward(self, x):
        return HalfGradient.apply(F.gelu(x), self.factor())


class Block(nn.Module):
    def __init__(self, fault, breaks):
        super().__init__()
        self.norm1, self.attention = nn.LayerNorm(WIDTH), Attention(1.5 if fault == "scale" else 1)
        self.norm2 = nn.LayerNorm(WIDTH, eps=1e-1 if fault == "eps" else 1e-5)
        self.up, self.down = nn.Linear(WIDTH, 2 * WIDTH), nn.Linear(2 * WIDTH, WIDTH)
        self.act = Activation(0.5 if fault == "backward" else 1.0)
        self.pause = torch._dynamo.graph_break if breaks else lambda: None

    def forward(self, x):
        x = x + self.attention(self.norm1(x))[0]
        self.pause()
        return x + self.down(self.act(self.up(self.norm2(x))))


class Decoder(nn.Module):
    """Only the second block has the fault. With `repeats` the first one runs twice."""

    def __init__(self, fault=None, breaks=False, repeats=False, checkpoints=False):
        super().__init__()
        self.embed = nn.Embedding(VOCABULARY, WIDTH)
        self.blocks = nn.ModuleList([Block(None, breaks), Block(fault, breaks)])
        self.norm, self.head = nn.LayerNorm(WIDTH), nn.Linear(WIDTH, VOCABULARY)
        self.order, self.checkpoints = (0, 0, 1) if repeats else (0, 1), checkpoints

    def forward(self, ids):
        x = self.embed(ids)
        for index in self.order:
            x = checkpoint(self.blocks[index], x, use_reentrant=False) if self.checkpoints else self.blocks[index](x)
        return self.head(self.norm(x))


def train(model, way, backend, lengths=(8, 8, 8), autocast=False, optimizer_class=torch.optim.AdamW, **options):
    """Gives the last loss. `way` is None, "model", "in place", "blocks", "step" or "optimizer"."""
    optimizer = optimizer_class(model.parameters(), lr=1e-3)
    options["backend"] = backend
    update = torch.compile(optimizer.step, **options) if way == "optimizer" else optimizer.step
    if way == "model":
        model = torch.compile(model, **options)
    for module in [model] if way == "in place" else model.blocks if way == "blocks" else ():
        module.compile(**options)

    def step(text):
        with torch.autocast("cpu", enabled=autocast):
            loss = F.cross_entropy(model(text[:, :-1]).flatten(0, 1), text[:, 1:].flatten())
        loss.backward()
        update()
        optimizer.zero_grad()
        return loss.detach()

    step = torch.compile(step, **options) if way == "step" else step
    generator = torch.Generator().manual_seed(1 + int(os.environ.get("RANK", "0")))
    return [step(torch.randint(VOCABULARY, (4, length + 1), generator=generator)) for length in lengths][-1]
