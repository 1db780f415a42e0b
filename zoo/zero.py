"""ZeRO written by hand: every rank has the whole model, and updates one slice of its flattened weights."""

import torch
import torch.distributed as dist
import torch.nn.functional as F
from job import RANK, WORLD, adamw


def flatten(tensors):
    flat = torch.cat([tensor.detach().flatten() for tensor in tensors])
    return F.pad(flat, (0, -len(flat) % WORLD))


class FlatZero:
    """The model's own gradients are never reduced: each rank receives the mean of its slice only."""

    def __init__(self, parameters):
        self.parameters = list(parameters)
        self.shard = flatten(self.parameters).chunk(WORLD)[RANK].clone().requires_grad_()
        self.optimizer = adamw([self.shard])

    def reduce(self):
        self.shard.grad = torch.empty_like(self.shard)
        dist.reduce_scatter(self.shard.grad, list(flatten(p.grad for p in self.parameters).chunk(WORLD)))
        self.shard.grad /= WORLD

    def gather(self, flat):
        dist.all_gather(list(flat.chunk(WORLD)), self.shard)

    @torch.no_grad()
    def step(self):
        self.reduce()
        self.optimizer.step()
        flat = flatten(self.parameters)
        self.gather(flat)
        sizes = [parameter.numel() for parameter in self.parameters]
        for parameter, values in zip(self.parameters, flat[: sum(sizes)].split(sizes), strict=True):
            parameter.copy_(values.view_as(parameter))

    def zero_grad(self):
        for parameter in (*self.parameters, self.shard):
            parameter.grad = None
