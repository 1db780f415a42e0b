"""A language model with latent attention and expert layers. Nothing here knows about ranks or traindiff.

Tokens are [batch, sequence] and logits are [batch, sequence, vocabulary]. Between them, activations are
[sequence, batch, hidden].
"""

from __future__ import annotations

import torch
import torch.nn.functional as F
from torch import Tensor, nn

VOCABULARY, HIDDEN, LAYERS, LENGTH = 1000, 256, 4, 32
HEADS, HEAD_SIZE, ROTARY_SIZE, LATENT = 4, 48, 16, 64
EXPERTS, TOP_K = 4, 2
EPS = 1e-6


def rotate(x: Tensor) -> Tensor:
    """Rotary positions, for [sequence, batch, heads, ROTARY_SIZE]."""
    frequencies = torch.pow(10_000, -torch.arange(0, ROTARY_SIZE, 2) / ROTARY_SIZE)
    angles = torch.arange(len(x)).view(-1, 1, 1, 1) * frequencies
    left, right = x.chunk(2, -1)
    return torch.cat([left * angles.cos() - right * angles.sin(), left * angles.sin() + right * angles.cos()], -1)


class LatentAttention(nn.Module):
    """Queries, keys and values pass through a low rank. All heads share the part of a key that holds its position."""

    def __init__(self) -> None:
        super().__init__()
        self.q_down = nn.Linear(HIDDEN, LATENT, bias=False)
        self.q_norm = nn.RMSNorm(LATENT, EPS)
        self.q_up = nn.Linear(LATENT, HEADS * (HEAD_SIZE + ROTARY_SIZE), bias=False)
        self.kv_down = nn.Linear(HIDDEN, LATENT + ROTARY_SIZE, bias=False)
        self.kv_norm = nn.RMSNorm(LATENT, EPS)
        self.kv_up = nn.Linear(LATENT, HEADS * 2 * HEAD_SIZE, bias=False)
        self.out_proj = nn.Linear(HEADS * HEAD_SIZE, HIDDEN, bias=False)

    def forward(self, x: Tensor) -> Tensor:
        queries = self.q_up(self.q_norm(self.q_down(x))).unflatten(-1, (HEADS, -1))
        q, q_position = queries.split([HEAD_SIZE, ROTARY_SIZE], -1)
        latent, k_position = self.kv_down(x).split([LATENT, ROTARY_SIZE], -1)
        k, v = self.kv_up(self.kv_norm(latent)).unflatten(-1, (HEADS, -1)).chunk(2, -1)
        q = torch.cat([q, rotate(q_position)], -1)
        k = torch.cat([k, rotate(k_position.unsqueeze(2)).expand(-1, -1, HEADS, -1)], -1)
        q, k, v = (heads.permute(1, 2, 0, 3) for heads in (q, k, v))
        mixed = F.scaled_dot_product_attention(q, k, v, is_causal=True)
        y: Tensor = self.out_proj(mixed.permute(2, 0, 1, 3).flatten(2))
        return y


class SwiGLU(nn.Module):
    def __init__(self, inner: int) -> None:
        super().__init__()
        self.gate = nn.Linear(HIDDEN, inner, bias=False)
        self.up = nn.Linear(HIDDEN, inner, bias=False)
        self.down = nn.Linear(inner, HIDDEN, bias=False)

    def forward(self, x: Tensor) -> Tensor:
        y: Tensor = self.down(F.silu(self.gate(x)) * self.up(x))
        return y


class Experts(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.router = nn.Linear(HIDDEN, EXPERTS, bias=False)
        self.experts = nn.ModuleList(SwiGLU(HIDDEN // 2) for _ in range(EXPERTS))

    def forward(self, x: Tensor) -> Tensor:
        scores, chosen = self.router(x).flatten(0, 1).topk(TOP_K)
        gates, rows = scores.softmax(-1), x.flatten(0, 1)
        y = torch.zeros_like(rows)
        # An expert with no tokens runs too, so that every rank has a gradient to reduce for it.
        for index, expert in enumerate(self.experts):
            row, slot = torch.where(chosen == index)
            y = y.index_add(0, row, gates[row, slot, None] * expert(rows[row]))
        return y.view_as(x)


class Layer(nn.Module):
    """Either half may be None, in a stage that holds only the other."""

    def __init__(self, attention: tuple[nn.Module, nn.Module] | None, mlp: tuple[nn.Module, nn.Module] | None) -> None:
        super().__init__()
        self.attention_norm = attention[0] if attention else None
        self.attention = attention[1] if attention else None
        self.mlp_norm = mlp[0] if mlp else None
        self.mlp = mlp[1] if mlp else None

    def forward(self, x: Tensor) -> Tensor:
        for norm, branch in ((self.attention_norm, self.attention), (self.mlp_norm, self.mlp)):
            if norm is not None and branch is not None:
                x = x + branch(norm(x))
        return x


class Model(nn.Module):
    """Part `index` of `count`: the whole model, one layer, or half of one. Each part numbers its layers from 0."""

    def __init__(self, layers: str, seed: int, index: int = 0, count: int = 1) -> None:
        super().__init__()
        # Every part draws the whole model's weights, so that it starts as the same layers do in one process.
        torch.manual_seed(seed)
        embedding = nn.Embedding(VOCABULARY, HIDDEN)
        halves: list[tuple[nn.Module, nn.Module]] = []
        for depth in range(LAYERS):
            sparse = layers == "experts" or (layers == "mixed" and depth % 2 == 1)
            halves.append((nn.RMSNorm(HIDDEN, EPS), LatentAttention()))
            halves.append((nn.RMSNorm(HIDDEN, EPS), Experts() if sparse else SwiGLU(2 * HIDDEN)))
        head = nn.Linear(HIDDEN, VOCABULARY, bias=False)

        own = [half if place * count // len(halves) == index else None for place, half in enumerate(halves)]
        self.embedding = embedding if index == 0 else None
        self.layers = nn.ModuleList(Layer(*pair) for pair in zip(own[::2], own[1::2]) if any(pair))
        self.norm = nn.RMSNorm(HIDDEN, EPS) if index == count - 1 else None
        self.head = head if index == count - 1 else None

    def forward(self, x: Tensor) -> Tensor:
        if self.embedding is not None:
            x = self.embedding(x).transpose(0, 1).contiguous()
        for layer in self.layers:
            x = layer(x)
        if self.norm is not None and self.head is not None:
            # A copy even where a micro-batch has one sample: FSDP warns of an output that is a view.
            x = self.head(self.norm(x)).transpose(0, 1).clone(memory_format=torch.contiguous_format)
        return x


def next_token_loss(logits: Tensor, targets: Tensor) -> Tensor:
    return F.cross_entropy(logits.flatten(0, 1), targets.flatten())
