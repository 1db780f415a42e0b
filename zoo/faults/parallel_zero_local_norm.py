"""ZeRO by hand, where each rank clips its slice of the flat gradient by that slice's norm."""

from batches import tokens
from decoder import Decoder
from job import MAX_NORM, STEPS, clip, share, start, train
from torch import nn
from zero import FlatZero

RANKS = (1, 2)
EXPECT = [{"cause": "grad.clip", "step": 0}]


class ClippingZero(FlatZero):
    def reduce(self):
        super().reduce()
        nn.utils.clip_grad_norm_(self.shard, MAX_NORM)


faulty, seed = start()
batches = share(tokens(seed, STEPS, size=8))
if faulty:
    train(Decoder(), batches, ClippingZero)
else:
    train(Decoder(), batches, before_update=[clip])
