"""Scores are divided by the root of the model's width instead of one head's."""

import math

from batches import tokens
from decoder import HEADS, WIDTH, Attention, Decoder
from loops import train
from variant import start

EXPECT = [{"cause": "model.forward", "step": 0, "where": "blocks.0.attn"}]

faulty, seed = start()


class Scaled(Attention):
    def scores(self, q, k):
        return q @ k.mT / math.sqrt(WIDTH if faulty else WIDTH // HEADS)


train(Decoder(attention=Scaled), tokens(seed))
