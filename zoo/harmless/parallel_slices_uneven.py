"""Tensor parallelism by hand on three ranks, of which the first has two heads and the others one."""

from batches import tokens
from decoder import Decoder
from job import STEPS, start, train
from sharding import SplitAttention
from slices import slice_blocks

RANKS = (1, 3)

parallel, seed = start()
model = Decoder(SplitAttention)
train(slice_blocks(model) if parallel else model, tokens(seed, STEPS))
