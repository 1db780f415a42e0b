"""A two-layer language model whose attention, feed-forward layer and norm can each be replaced."""

import torch
import torch.nn.functional as F
from batches import LENGTH, VOCABULARY
from torch import nn

WIDTH = 32
HEADS = 4


class Attention(nn.Module):
    def __init__(self):
        super().__init__()
        self.qkv = nn.Linear(WIDTH, 3 * WIDTH)
        self.proj = nn.Linear(WIDTH, WIDTH)

    def scores(self, q, k):
        return q @ k.mT / q.size(-1) ** 0.5

    def mask(self, length):
        return torch.ones(length, length, dtype=torch.bool).tril()

    def attend(self, q, k, v):
        return self.scores(q, k).masked_fill(~self.mask(q.size(-2)), -torch.inf).softmax(-1) @ v

    def merge_heads(self, heads):
        return heads.transpose(1, 2).flatten(2)

    def forward(self, x):
        q, k, v = self.qkv(x).unflatten(-1, (3, HEADS, -1)).permute(2, 0, 3, 1, 4)
        return self.proj(self.merge_heads(self.attend(q, k, v)))


class FeedForward(nn.Module):
    def __init__(self):
        super().__init__()
        self.up = nn.Linear(WIDTH, 2 * WIDTH)
        self.act = nn.GELU()
        self.down = nn.Linear(2 * WIDTH, WIDTH)

    def forward(self, x):
        return self.down(self.act(self.up(x)))


class Mixture(nn.Module):
    """Sends each token to two of four experts."""

    def __init__(self):
        super().__init__()
        self.router = nn.Linear(WIDTH, 4, bias=False)
        self.experts = nn.ModuleList(FeedForward() for _ in range(4))

    def route(self, probabilities):
        gates, chosen = probabilities.topk(2)
        return gates / gates.sum(-1, keepdim=True), chosen

    def dispatch(self, rows, gates, chosen):
        out = torch.zeros_like(rows)
        for index, expert in enumerate(self.experts):
            row, slot = torch.where(chosen == index)
            out = out.index_add(0, row, (gates[row, slot, None] * expert(rows[row])).to(out.dtype))
        return out

    def forward(self, x):
        rows = x.flatten(0, 1)
        probabilities = self.router(rows).softmax(-1)
        gates, chosen = self.route(probabilities)
        self.balance_loss = (F.one_hot(chosen, 4).float().mean((0, 1)) * probabilities.mean(0)).sum() * 4
        return self.dispatch(rows, gates, chosen).view_as(x)


class Block(nn.Module):
    def __init__(self, attention, mlp, norm, dropout):
        super().__init__()
        self.norm1 = norm(WIDTH)
        self.attn = attention()
        self.norm2 = norm(WIDTH)
        self.mlp = mlp()
        self.drop = nn.Dropout(dropout)

    def forward(self, x):
        x = x + self.drop(self.attn(self.norm1(x)))
        return x + self.drop(self.mlp(self.norm2(x)))


class Decoder(nn.Module):
    def __init__(self, attention=Attention, mlp=FeedForward, norm=nn.LayerNorm, block=Block, dropout=0.0):
        super().__init__()
        self.embed = nn.Embedding(VOCABULARY, WIDTH)
        self.position = nn.Embedding(LENGTH, WIDTH)
        self.blocks = nn.ModuleList(block(attention, mlp, norm, dropout) for _ in range(2))
        self.norm = norm(WIDTH)
        self.head = nn.Linear(WIDTH, VOCABULARY, bias=False)

    def embed_tokens(self, tokens):
        return self.embed(tokens) + self.position(torch.arange(tokens.size(1)))

    def forward(self, tokens):
        x = self.embed_tokens(tokens)
        for block in self.blocks:
            x = block(x)
        return self.head(self.norm(x))
