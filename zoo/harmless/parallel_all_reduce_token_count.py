"""Ranks hold different numbers of tokens. Each divides its loss by the global count, and gradients are summed."""

import torch.distributed as dist
from batches import tokens
from decoder import Decoder
from job import STEPS, share, start, sum_gradients, train
from loops import cross_entropy

RANKS = (1, 2)

parallel, seed = start()
batches = tokens(seed, STEPS, size=8)
for _, targets in batches:
    targets[:4, 4:] = -100


def share_of_loss(logits, targets):
    count = (targets != -100).sum()
    if parallel:
        dist.all_reduce(count)
    return cross_entropy(logits, targets, reduction="sum") / count


train(Decoder(), share(batches), criterion=share_of_loss, before_update=[sum_gradients])
