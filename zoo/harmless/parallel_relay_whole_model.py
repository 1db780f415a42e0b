"""A pipeline by hand, where each rank's model and optimizer hold every layer and it runs only its own."""

from batches import tokens
from decoder import Decoder
from job import RANK, STEPS, sgd, start, train
from relay import train_relay

RANKS = (1, 2)

parallel, seed = start()


class Halved(Decoder):
    def forward(self, x):
        if RANK == 0:
            return self.blocks[0](self.embed_tokens(x))
        return self.head(self.norm(self.blocks[1](x)))


batches = tokens(seed, STEPS, size=8)
if parallel:
    train_relay(Halved(), batches, sgd)
else:
    train(Decoder(), batches, sgd)
