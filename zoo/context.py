"""Context parallelism written by hand: each rank is given some positions, and gathers all keys and values."""

from functools import partial

import torch
import torch.distributed as dist
from decoder import Attention, Decoder


class GatherPositions(torch.autograd.Function):
    @staticmethod
    def forward(context, x, group):
        context.group = group
        parts = [x.new_empty(x.shape) for _ in range(dist.get_world_size(group))]
        dist.all_gather(parts, x.contiguous(), group)
        return torch.cat(parts, -2)

    @staticmethod
    def backward(context, gradient):
        group = context.group
        total = gradient.clone(memory_format=torch.contiguous_format)
        dist.all_reduce(total, group=group)
        return total.chunk(dist.get_world_size(group), -2)[dist.get_rank(group)], None


class GatheringAttention(Attention):
    def __init__(self, group):
        super().__init__()
        self.group = group

    def gather(self, x):
        return GatherPositions.apply(x, self.group)

    def mask(self, length):
        everything = super().mask(length * dist.get_world_size(self.group))
        return everything.split(length)[dist.get_rank(self.group)]

    def attend(self, q, k, v):
        return super().attend(q, self.gather(k), self.gather(v))


class ContextDecoder(Decoder):
    def __init__(self, group=None, attention=GatheringAttention):
        super().__init__(partial(attention, group))
        self.group = group

    def embed_tokens(self, tokens):
        length = tokens.size(1)
        return self.embed(tokens) + self.position(torch.arange(length) + length * dist.get_rank(self.group))
