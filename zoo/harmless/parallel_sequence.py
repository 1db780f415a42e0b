"""Tensor and sequence parallelism. The norms' gradients are partial sums until something reads them."""

from batches import tokens
from decoder import Decoder
from job import STEPS, clip, mesh, start, train
from sharding import SplitAttention, sequence_parallel

RANKS = (1, 2)

parallel, seed = start()
model = Decoder(SplitAttention)
if parallel:
    sequence_parallel(model, mesh())
train(model, tokens(seed, STEPS), before_update=[clip])
