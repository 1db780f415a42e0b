"""The skip connection starts from the norm's output instead of its input."""

from batches import tokens
from decoder import Block, Decoder
from loops import train
from variant import start

EXPECT = [{"cause": "model.forward", "step": 0, "where": "blocks.0"}]

faulty, seed = start()


class PreNorm(Block):
    def forward(self, x):
        normed = self.norm1(x)
        x = (normed if faulty else x) + self.attn(normed)
        return x + self.mlp(self.norm2(x))


train(Decoder(block=PreNorm), tokens(seed))
