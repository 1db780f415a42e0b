"""One GELU is approximated with tanh, and the position embedding is frozen."""

from batches import tokens
from decoder import Decoder
from loops import train
from torch import nn
from variant import start

EXPECT = [
    {"cause": "model.forward", "step": 0, "where": "blocks.1.mlp.act"},
    {"cause": "grad.missing", "step": 0, "where": "position.weight"},
]

faulty, seed = start()
model = Decoder()
if faulty:
    model.blocks[1].mlp.act = nn.GELU(approximate="tanh")
    model.position.requires_grad_(False)
train(model, tokens(seed))
