"""Tensor parallelism by hand, where a rank's part of the fused projection is three separate runs of rows."""

from batches import tokens
from decoder import Decoder
from job import STEPS, sgd, start, train
from slices import FusedAttention, slice_blocks

RANKS = (1, 2)

parallel, seed = start()
model = Decoder(FusedAttention)
train(slice_blocks(model) if parallel else model, tokens(seed, STEPS), sgd)
