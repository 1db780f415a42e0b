"""ZeRO by hand: the optimizer holds a slice of a flat copy of the weights, which is no parameter of the model."""

from batches import tokens
from decoder import Decoder
from job import STEPS, adamw, share, start, train
from zero import FlatZero

RANKS = (1, 2)

parallel, seed = start()
train(Decoder(), share(tokens(seed, STEPS, size=8)), FlatZero if parallel else adamw)
