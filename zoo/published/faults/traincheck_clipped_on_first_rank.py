"""Under tensor parallelism, only the first rank clips the gradients of the parameters that every rank holds.

The filter that keeps the norm from counting them twice also chooses what is clipped. This split BLOOM's LayerNorms.

One of TrainCheck's silent errors (Jiang et al., OSDI 2025, arXiv 2506.14813).
https://github.com/microsoft/DeepSpeed/pull/1801
"""

import torch.distributed as dist
from batches import tokens
from decoder import Decoder
from job import MAX_NORM, RANK, STEPS, clip, sgd, start, train
from sharding import SplitAttention
from slices import ColumnLinear, RowLinear, slice_blocks

RANKS = (1, 2)
EXPECT = [{"cause": ["grad.clip", "grad.unsynced"], "step": 0}]
CHECK = ["grad.clip"]


def clip_counted(parameters):
    sliced = {p for module in model.modules() if isinstance(module, ColumnLinear) for p in module.parameters()}
    sliced |= {module.weight for module in model.modules() if isinstance(module, RowLinear)}
    counted = [parameter for parameter in parameters if RANK == 0 or parameter in sliced]
    squares = sum(parameter.grad.square().sum() for parameter in counted)
    dist.all_reduce(squares)
    scale = (MAX_NORM / (squares.sqrt() + 1e-6)).clamp(max=1.0)
    for parameter in counted:
        parameter.grad.mul_(scale)


faulty, seed = start()
model = Decoder(SplitAttention)
if faulty:
    slice_blocks(model)
train(model, tokens(seed, STEPS), sgd, before_update=[clip_counted if faulty else clip])
