"""Shards of a class that is shaped like hyper-parallel's DTensor, whose gradients are plain tensors."""

from types import SimpleNamespace

import torch
import torch.distributed as dist
from job import RANK, STEPS, WORLD, share, start, train
from torch import nn

RANKS = (1, 2)


class Mesh:
    mesh = torch.arange(WORLD)

    def size(self, _):
        return WORLD

    def get_coordinate(self):
        return [RANK]


class RowShard(torch.Tensor):
    __torch_function__ = torch._C._disabled_torch_function_impl
    placements = (SimpleNamespace(dim=0),)
    device_mesh = Mesh()
    _is_param = True

    @property
    def shape(self):
        return torch.Size((self.size(0) * WORLD, *self.size()[1:]))

    def to_local(self):
        return self.as_subclass(torch.Tensor)


class Gather(torch.autograd.Function):
    @staticmethod
    def forward(_, shard):
        shards = [torch.empty(shard.size()) for _ in range(WORLD)]
        dist.all_gather(shards, shard.detach())
        return torch.cat(shards)

    @staticmethod
    def backward(_, gradient):
        mean = gradient.contiguous() / WORLD
        dist.all_reduce(mean)
        return mean.chunk(WORLD)[RANK].clone()


class ShardedLinear(nn.Module):
    def __init__(self, linear):
        super().__init__()
        for name, whole in linear.named_parameters():
            self._parameters[name] = torch.Tensor._make_subclass(RowShard, whole.data.chunk(WORLD)[RANK].clone(), True)

    def forward(self, x):
        return nn.functional.linear(x, Gather.apply(self.weight), Gather.apply(self.bias))


parallel, _ = start()
wrap = ShardedLinear if parallel else lambda linear: linear
model = nn.Sequential(wrap(nn.Linear(6, 10)), nn.Tanh(), wrap(nn.Linear(10, 4)))
batches = [(torch.randn(6, 6), torch.randn(6, 4)) for _ in range(STEPS)]
train(model, share(batches), lambda parameters: torch.optim.SGD(parameters, 0.1), criterion=nn.functional.mse_loss)
