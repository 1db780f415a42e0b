"""A list is multiplied to make the layers, so they are all one module."""

from batches import tokens
from decoder import Decoder
from loops import train
from torch import nn
from variant import start

EXPECT = [{"cause": "model.structure", "step": 0, "where": "blocks*"}]

faulty, seed = start()
model = Decoder()
model.blocks[1].load_state_dict(model.blocks[0].state_dict())
if faulty:
    model.blocks = nn.ModuleList([model.blocks[0]] * 2)
train(model, tokens(seed))
