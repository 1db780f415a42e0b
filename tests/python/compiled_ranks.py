"""Two ranks train the decoder: compiled_ranks.py ddp|fsdp2 BACKEND|off [FAULT]."""

import sys

import torch
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard
from torch.nn.parallel import DistributedDataParallel

from compiled_models import Decoder, train

layout, backend, fault = (*sys.argv[1:], None)[:3]
torch.distributed.init_process_group("gloo")
torch.manual_seed(0)
model = Decoder(fault)
if layout == "ddp":
    # Small buckets make TorchDynamo split the graph.
    torch.distributed._DEFAULT_FIRST_BUCKET_BYTES = 1024
    model = DistributedDataParallel(model, bucket_cap_mb=0.004)
else:
    mesh = init_device_mesh("cpu", (2,))
    for module in (*model.blocks, model):
        fully_shard(module, mesh=mesh)
train(model, None if backend == "off" else "model" if layout == "ddp" else "blocks", backend, lengths=(8, 8))
torch.distributed.destroy_process_group()
