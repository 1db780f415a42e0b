"""Tensor parallelism written by hand, as in Megatron: plain slices of the weights, and two autograd functions."""

import torch
import torch.distributed as dist
import torch.nn.functional as F
from decoder import HEADS, WIDTH, Attention
from job import RANK, WORLD
from torch import nn

HEAD_SIZE = WIDTH // HEADS


def summed(tensor):
    total = tensor.clone(memory_format=torch.contiguous_format)
    dist.all_reduce(total)
    return total


class SumInBackward(torch.autograd.Function):
    @staticmethod
    def forward(context, x):
        return x

    @staticmethod
    def backward(context, gradient):
        return summed(gradient)


class SumInForward(torch.autograd.Function):
    @staticmethod
    def forward(context, x):
        return summed(x)

    @staticmethod
    def backward(context, gradient):
        return gradient


def own(size, unit=1, rank=RANK):
    """A rank's indices among `size`, in whole units. The first ranks get more where they don't divide evenly."""
    return torch.arange(size).view(-1, unit).tensor_split(WORLD)[rank].flatten()


class ColumnLinear(nn.Module):
    """Computes some of a linear layer's outputs."""

    def __init__(self, linear, outputs):
        super().__init__()
        self.weight = nn.Parameter(linear.weight.detach()[outputs])
        self.bias = None if linear.bias is None else nn.Parameter(linear.bias.detach()[outputs])

    def forward(self, x):
        return F.linear(SumInBackward.apply(x), self.weight, self.bias)


class RowLinear(nn.Module):
    """Takes some of a linear layer's inputs."""

    def __init__(self, linear, inputs):
        super().__init__()
        self.weight = nn.Parameter(linear.weight.detach()[:, inputs].contiguous())
        self.bias = linear.bias

    def forward(self, x):
        return SumInForward.apply(F.linear(x, self.weight)) + self.bias


class VocabularyEmbedding(nn.Module):
    def __init__(self, embedding):
        super().__init__()
        rows = own(embedding.num_embeddings)
        self.first = int(rows[0])
        self.weight = nn.Parameter(embedding.weight.detach()[rows])

    def forward(self, tokens):
        rows = tokens - self.first
        foreign = (rows < 0) | (rows >= len(self.weight))
        found = F.embedding(rows.masked_fill(foreign, 0), self.weight)
        return SumInForward.apply(found.masked_fill(foreign[..., None], 0.0))


class FusedAttention(Attention):
    """Works with however many heads its projection has rows for."""

    def forward(self, x):
        q, k, v = self.qkv(x).unflatten(-1, (3, -1, HEAD_SIZE)).permute(2, 0, 3, 1, 4)
        return self.proj(self.merge_heads(self.attend(q, k, v)))


def slice_blocks(model, column=ColumnLinear, row=RowLinear):
    heads, hidden = own(WIDTH, HEAD_SIZE), own(2 * WIDTH)
    for block in model.blocks:
        attention, mlp = block.attn, block.mlp
        if isinstance(attention, FusedAttention):
            attention.qkv = column(attention.qkv, torch.cat([heads, heads + WIDTH, heads + 2 * WIDTH]))
        else:
            attention.q, attention.k, attention.v = (column(p, heads) for p in (attention.q, attention.k, attention.v))
        attention.proj = row(attention.proj, heads)
        mlp.up, mlp.down = column(mlp.up, hidden), row(mlp.down, hidden)
    return model
