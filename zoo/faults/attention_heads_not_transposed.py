"""Heads are merged by a reshape with no transpose, which permutes the values and keeps all their statistics."""

from batches import LENGTH, tokens
from decoder import WIDTH, Attention, Decoder
from loops import train
from variant import start

EXPECT = [{"cause": "model.forward", "step": 0, "where": "blocks.0.attn"}]

faulty, seed = start()


class Merged(Attention):
    def merge_heads(self, heads):
        return (heads if faulty else heads.transpose(1, 2)).reshape(-1, LENGTH, WIDTH)


train(Decoder(attention=Merged), tokens(seed))
