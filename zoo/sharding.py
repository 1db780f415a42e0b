"""PyTorch's own ways to split the decoder."""

import torch
from decoder import HEADS, WIDTH, Attention
from torch import nn
from torch.distributed.fsdp import FullyShardedDataParallel, fully_shard
from torch.distributed.fsdp.wrap import ModuleWrapPolicy
from torch.distributed.tensor import Replicate, Shard
from torch.distributed.tensor.parallel import ColwiseParallel, RowwiseParallel, SequenceParallel, parallelize_module


class SplitAttention(Attention):
    """Has a projection each for queries, keys and values, so that a slice of their rows is a set of heads."""

    def __init__(self):
        nn.Module.__init__(self)
        self.q, self.k, self.v = (nn.Linear(WIDTH, WIDTH, bias=False) for _ in range(3))
        self.proj = nn.Linear(WIDTH, WIDTH)

    def forward(self, x):
        q, k, v = (part(x).unflatten(-1, (-1, WIDTH // HEADS)).transpose(1, 2) for part in (self.q, self.k, self.v))
        return self.proj(self.merge_heads(self.attend(q, k, v)))


def fsdp1(model, **options):
    policy = ModuleWrapPolicy({type(model.blocks[0])})
    return FullyShardedDataParallel(model, auto_wrap_policy=policy, device_id=torch.device("cpu"), **options)


def fsdp2(model, mesh, **options):
    for block in model.blocks.children():
        fully_shard(block, mesh=mesh, **options)
    return fully_shard(model, mesh=mesh, **options)


def tensor_parallel(model, mesh):
    plan = {name: ColwiseParallel() for name in ("attn.q", "attn.k", "attn.v", "mlp.up")}
    plan |= {name: RowwiseParallel() for name in ("attn.proj", "mlp.down")}
    for block in model.blocks.children():
        parallelize_module(block, mesh, plan)
    return model


def sequence_parallel(model, mesh, *, norms=True, sharded_logits=False):
    """Tensor parallelism in which each rank holds only its own positions between the split layers."""
    along_sequence = Shard(1)
    plan = {name: ColwiseParallel(input_layouts=along_sequence) for name in ("attn.q", "attn.k", "attn.v", "mlp.up")}
    plan |= {name: RowwiseParallel(output_layouts=along_sequence) for name in ("attn.proj", "mlp.down")}
    root = {
        "embed": RowwiseParallel(input_layouts=Replicate(), output_layouts=along_sequence),
        "position": RowwiseParallel(input_layouts=Replicate(), output_layouts=Shard(0)),
        "head": ColwiseParallel(
            input_layouts=along_sequence,
            output_layouts=Shard(-1) if sharded_logits else Replicate(),
            use_local_output=not sharded_logits,
        ),
    }
    if norms:
        plan |= {name: SequenceParallel(use_local_output=True) for name in ("norm1", "norm2")}
        root["norm"] = SequenceParallel(use_local_output=True)
    for block in model.blocks:
        parallelize_module(block, mesh, plan)
    return parallelize_module(model, mesh, root)
