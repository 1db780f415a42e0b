"""A communication hook replaces DistributedDataParallel's reduction, and leaves out its division."""

import torch.distributed as dist
from batches import tokens
from decoder import Decoder
from job import STEPS, sgd, share, start, train
from torch.nn.parallel import DistributedDataParallel

RANKS = (1, 3)
EXPECT = [{"cause": "grad.scale", "step": 0, "where": "*", "says": "world size"}]


def reduce_bucket(_, bucket):
    return dist.all_reduce(bucket.buffer(), async_op=True).get_future().then(lambda done: done.value()[0])


faulty, seed = start()
model = Decoder()
if faulty:
    model = DistributedDataParallel(model)
    model.register_comm_hook(None, reduce_bucket)
train(model, share(tokens(seed, STEPS, size=6)), sgd)
