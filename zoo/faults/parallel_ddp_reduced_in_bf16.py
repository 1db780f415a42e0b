"""A communication hook compresses the gradients to bfloat16."""

import torch
import torch.distributed as dist
from batches import tokens
from decoder import Decoder
from job import STEPS, WORLD, sgd, share, start, train
from torch.nn.parallel import DistributedDataParallel

RANKS = (1, 2)
EXPECT = [{"cause": "precision.dtype", "step": 0, "where": "*"}]


def reduce_bucket(_, bucket):
    work = dist.all_reduce((bucket.buffer() / WORLD).to(torch.bfloat16), async_op=True)
    return work.get_future().then(lambda done: done.value()[0].float())


faulty, seed = start()
model = Decoder()
if faulty:
    model = DistributedDataParallel(model)
    model.register_comm_hook(None, reduce_bucket)
train(model, share(tokens(seed, STEPS, size=8)), sgd)
