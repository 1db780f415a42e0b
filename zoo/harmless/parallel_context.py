"""Each rank is given half of every sample's positions, as plain tensors."""

from batches import tokens
from context import ContextDecoder
from decoder import Decoder
from job import STEPS, average_gradients, share, start, train

RANKS = (1, 2)

parallel, seed = start()
model = ContextDecoder() if parallel else Decoder()
train(model, share(tokens(seed, STEPS), dim=1), before_update=[average_gradients])
