"""Tensor parallelism by hand, with an embedding of which each rank holds some rows."""

from batches import tokens
from decoder import Decoder
from job import STEPS, start, train
from sharding import SplitAttention
from slices import VocabularyEmbedding, slice_blocks

RANKS = (1, 2)

parallel, seed = start()
model = Decoder(SplitAttention)
if parallel:
    slice_blocks(model).embed = VocabularyEmbedding(model.embed)
train(model, tokens(seed, STEPS))
