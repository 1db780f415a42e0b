"""Every rank numbers its positions from 0."""

from functools import partial

from batches import tokens
from context import GatheringAttention
from decoder import Decoder
from job import STEPS, average_gradients, share, start, train

RANKS = (1, 2)
EXPECT = [{"cause": "model.forward", "step": 0, "where": ["", "position"]}]

faulty, seed = start()
model = Decoder(partial(GatheringAttention, None)) if faulty else Decoder()
train(model, share(tokens(seed, STEPS), dim=1), before_update=[average_gradients])
