"""The root's own code doesn't multiply the embeddings by the root of the width."""

import math

from batches import tokens
from decoder import WIDTH, Decoder
from loops import train
from variant import start

EXPECT = [{"cause": "model.forward", "step": 0, "where": ""}]

faulty, seed = start()


class Scaled(Decoder):
    def embed_tokens(self, text):
        return super().embed_tokens(text) * (1.0 if faulty else math.sqrt(WIDTH))


train(Scaled(), tokens(seed))
