"""Builds the model without values, shards it over the ranks, and has each rank initialise its own part."""

import os
import sys

import torch
import torch.distributed as dist
from torch import nn

torch.manual_seed(0)
with torch.device("meta"):
    model = nn.Sequential(nn.Linear(16, 30), nn.LayerNorm(30), nn.Linear(30, 5))
if "RANK" in os.environ:
    from torch.distributed.fsdp import fully_shard

    dist.init_process_group(
        "gloo",
        os.environ["TRAINDIFF_TEST_STORE"],
        rank=int(os.environ["RANK"]),
        world_size=int(os.environ["WORLD_SIZE"]),
    )
    fully_shard(model, mesh=dist.init_device_mesh("cpu", (dist.get_world_size(),)))
    if "apart" in sys.argv and dist.get_rank() > 0:
        torch.default_generator.manual_seed(dist.get_rank())
for layer in model.to_empty(device="cpu"):
    layer.reset_parameters()
model(torch.randn(4, 16, generator=torch.Generator().manual_seed(1))).square().mean().backward()
if dist.is_initialized():
    dist.barrier()
    dist.destroy_process_group()
