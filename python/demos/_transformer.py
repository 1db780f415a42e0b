"""The model and the training loop that the demos share. Nothing here knows about traindiff."""

import argparse

import torch
from torch import Tensor, nn

VOCABULARY, WIDTH, HEADS, LAYERS = 64, 64, 4, 3
BATCH, LENGTH, STEPS = 8, 32, 5


class Attention(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.qkv = nn.Linear(WIDTH, 3 * WIDTH, bias=False)
        self.out = nn.Linear(WIDTH, WIDTH)

    def attend(self, q: Tensor, k: Tensor, v: Tensor) -> Tensor:
        scores: Tensor = q @ k.mT * q.shape[-1] ** -0.5
        future = torch.ones(LENGTH, LENGTH, dtype=torch.bool).triu(1)
        return scores.masked_fill(future, -torch.inf).softmax(-1) @ v

    def forward(self, x: Tensor) -> Tensor:
        q, k, v = self.qkv(x).view(BATCH, LENGTH, 3, HEADS, -1).permute(2, 0, 3, 1, 4)
        mixed: Tensor = self.out(self.attend(q, k, v).transpose(1, 2).flatten(2))
        return mixed


class Layer(nn.Module):
    def __init__(self, attention: nn.Module, activation: nn.Module) -> None:
        super().__init__()
        self.attention_norm = nn.LayerNorm(WIDTH)
        self.attention = attention
        self.mlp_norm = nn.LayerNorm(WIDTH)
        self.up = nn.Linear(WIDTH, 4 * WIDTH)
        self.activation = activation
        self.down = nn.Linear(4 * WIDTH, WIDTH)

    def forward(self, x: Tensor) -> Tensor:
        x = x + self.attention(self.attention_norm(x))
        y: Tensor = x + self.down(self.activation(self.up(self.mlp_norm(x))))
        return y


class Transformer(nn.Module):
    def __init__(self, attention: type[Attention] = Attention) -> None:
        super().__init__()
        torch.manual_seed(0)
        self.tokens = nn.Embedding(VOCABULARY, WIDTH)
        self.positions = nn.Parameter(torch.randn(LENGTH, WIDTH))
        self.layers = nn.Sequential(*(Layer(attention(), nn.GELU()) for _ in range(LAYERS)))
        self.norm = nn.LayerNorm(WIDTH)
        self.head = nn.Linear(WIDTH, VOCABULARY)

    def forward(self, tokens: Tensor) -> Tensor:
        logits: Tensor = self.head(self.norm(self.layers(self.tokens(tokens) + self.positions)))
        return logits


def is_new_run() -> bool:
    parser = argparse.ArgumentParser()
    parser.add_argument("run", choices=["ref", "new"])
    return bool(parser.parse_args().run == "new")


def train(model: Transformer) -> None:
    """Teaches the model to count, and prints its losses as a training log would."""
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-3)
    losses = []
    for _ in range(STEPS):
        text = (torch.randint(VOCABULARY, (BATCH, 1)) + torch.arange(LENGTH + 1)) % VOCABULARY
        loss = nn.functional.cross_entropy(model(text[:, :-1]).flatten(0, 1), text[:, 1:].flatten())
        optimizer.zero_grad()
        loss.backward()  # type: ignore[no-untyped-call]
        optimizer.step()
        losses.append(f"{loss.item():.4f}")
    print("loss", *losses)
