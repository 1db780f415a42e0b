"""Reentrant activation checkpointing, with dropout."""

from batches import tokens
from decoder import Block, Decoder
from loops import train
from torch.utils.checkpoint import checkpoint
from variant import start

changed, seed = start()


class Checkpointed(Block):
    def forward(self, x):
        return checkpoint(super().forward, x, use_reentrant=True)


train(Decoder(block=Checkpointed if changed else Block, dropout=0.1), tokens(seed))
