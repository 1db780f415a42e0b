"""Attention heads and feed-forward layers are split over two ranks as DTensors."""

from batches import tokens
from decoder import Decoder
from job import STEPS, mesh, start, train
from sharding import SplitAttention, tensor_parallel

RANKS = (1, 2)

parallel, seed = start()
model = Decoder(SplitAttention)
if parallel:
    tensor_parallel(model, mesh())
train(model, tokens(seed, STEPS))
