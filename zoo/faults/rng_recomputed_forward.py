"""Checkpointing doesn't preserve the generator's state, so backward sees other dropout masks than forward used."""

from batches import tokens
from decoder import Decoder
from loops import train
from torch.utils.checkpoint import checkpoint
from variant import start

EXPECT = [{"cause": "rng.stream", "step": 0}]

faulty, seed = start()


class Checkpointed(Decoder):
    def forward(self, text):
        x = self.embed_tokens(text)
        for block in self.blocks:
            x = checkpoint(block, x, use_reentrant=True, preserve_rng_state=not faulty)
        return self.head(self.norm(x))


train(Checkpointed(dropout=0.2), tokens(seed))
