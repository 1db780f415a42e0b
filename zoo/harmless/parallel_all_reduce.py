"""Data parallelism by hand: each gradient is averaged after the backward pass, and then clipped."""

from batches import tokens
from decoder import Decoder
from job import STEPS, average_gradients, clip, sgd, share, start, train

RANKS = (1, 2)

_, seed = start()
train(Decoder(), share(tokens(seed, STEPS, size=8)), sgd, before_update=[average_gradients, clip])
