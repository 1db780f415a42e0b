"""Tensor and sequence parallelism, with a loss over logits that stay split along the vocabulary."""

import contextlib

from batches import tokens
from decoder import Decoder
from job import STEPS, mesh, start, train
from sharding import SplitAttention, sequence_parallel
from torch.distributed.tensor.parallel import loss_parallel

RANKS = (1, 2)

parallel, seed = start()
model = Decoder(SplitAttention)
if parallel:
    sequence_parallel(model, mesh(), sharded_logits=True)
with loss_parallel() if parallel else contextlib.nullcontext():
    train(model, tokens(seed, STEPS))
