"""The loss is divided by the tokens of all data ranks, and DDP then divides the gradients by the number of ranks too.

Attributed to TTrace's bugs (Jiang et al., arXiv 2506.09280) by a model's recollection of the paper, with a mechanism
of its own; see docs/published.md.
"""

import torch.distributed as dist
from batches import tokens
from decoder import Decoder
from job import STEPS, share, start, train
from loops import cross_entropy
from torch.nn.parallel import DistributedDataParallel

RANKS = (1, 2)
EXPECT = [{"cause": ["grad.scale", "loss.value"], "step": 0}]


def loss_per_token(logits, targets):
    count = (targets != -100).sum()
    if faulty:
        dist.all_reduce(count)
    return cross_entropy(logits, targets, reduction="sum") / count


faulty, seed = start()
batches = tokens(seed, STEPS, size=8)
for _, targets in batches:
    targets[:4, 10:] = -100
model = DistributedDataParallel(Decoder()) if faulty else Decoder()
train(model, share(batches), criterion=loss_per_token)
