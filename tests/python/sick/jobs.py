"""`jobs.py FUNCTION VARIANT` is one rank of a small job. Each function's variants are faults and their twins."""

import sys

import torch
import torch.distributed as dist
import torch.nn.functional as F
from batches import FEATURES, vectors
from job import RANK, WORLD, finish
from torch import nn
from torch.distributed.fsdp import fully_shard
from torch.nn.parallel import DistributedDataParallel

STEPS = 3


def classifier(*middle):
    return nn.Sequential(nn.Linear(FEATURES, FEATURES), *middle, nn.Linear(FEATURES, 4))


def train(model, before_update=lambda: None):
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    for inputs, labels in vectors(RANK, STEPS):
        F.cross_entropy(model(inputs), labels).backward()
        before_update()
        optimizer.step()
        optimizer.zero_grad()


class Exchange(nn.Module):
    """Rank r sends r + 1 rows to each rank. In the call `wrong_call`, rank 1 has room for too few of rank 2's."""

    def __init__(self, wrong_call):
        super().__init__()
        self.calls = iter(range(STEPS))
        self.wrong_call = [wrong_call]

    def forward(self, x):
        expected = list(range(1, WORLD + 1))
        if next(self.calls) in self.wrong_call and RANK == 1:
            expected[2] -= 1
        rows = torch.ones((RANK + 1) * WORLD, 4)
        dist.all_to_all_single(torch.empty(sum(expected), 4), rows, expected, [RANK + 1] * WORLD)
        return x


def exchange(variant):
    model = DistributedDataParallel(classifier(Exchange({"first": 0, "later": 1}.get(variant))))
    train(model)
    if variant == "raises" and RANK == 1:
        raise ValueError("no room on the disk")
    return model


def own_weights(variant):
    """Each rank has a layer of its own, as an expert is."""
    expert = [nn.Linear(FEATURES, FEATURES) for _ in range(WORLD)][RANK]
    if variant == "beside_shards":
        model = classifier(expert)
        for layer in (model[0], model[2]):
            fully_shard(layer, mesh=dist.device_mesh.init_device_mesh("cpu", (WORLD,)))
        train(model)
        return model
    if variant == "trains":
        train(expert)
        return expert
    model = DistributedDataParallel(expert, init_sync=False) if variant == "wrapped" else expert
    with torch.no_grad():
        for inputs, _ in vectors(RANK, STEPS):
            model(inputs)
    return model


def clipping(variant):
    model = DistributedDataParallel(classifier())

    def clip():
        if RANK == 0 or variant != "one_rank":
            nn.utils.clip_grad_norm_(model.parameters(), 0.01)
        if RANK == 1 and variant == "scaled_afterwards":
            for parameter in model.parameters():
                parameter.grad *= 1.3

    train(model, clip)
    return model


dist.init_process_group("gloo")
group = dist.group.WORLD  # Outlives DDP, which would join its threads with the GIL held.
torch.manual_seed(0)
finish(globals()[sys.argv[1]](sys.argv[2]))
