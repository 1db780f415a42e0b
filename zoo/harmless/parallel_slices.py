"""Tensor parallelism by hand, with even slices that nothing marks as slices."""

from batches import tokens
from decoder import Decoder
from job import STEPS, start, train
from sharding import SplitAttention
from slices import slice_blocks

RANKS = (1, 2)

parallel, seed = start()
model = Decoder(SplitAttention)
train(slice_blocks(model) if parallel else model, tokens(seed, STEPS))
