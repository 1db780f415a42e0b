"""The output layer gets a copy of the embedding table instead of sharing it."""

from batches import tokens
from decoder import Decoder
from loops import train
from torch import nn
from variant import start

EXPECT = [{"cause": "model.structure", "step": 0, "where": ["embed.weight", "head.weight"]}]

faulty, seed = start()
model = Decoder()
nn.init.normal_(model.embed.weight, std=0.1)
model.head.weight = nn.Parameter(model.embed.weight.detach().clone()) if faulty else model.embed.weight
train(model, tokens(seed))
