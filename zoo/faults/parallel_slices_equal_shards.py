"""Ranks that are seeded alike initialise their slices of a layer, which then has every row twice."""

from batches import tokens
from decoder import Decoder
from job import STEPS, start, train
from sharding import SplitAttention
from slices import slice_blocks
from torch import nn

RANKS = (1, 2)
EXPECT = [{"cause": ["rng.shared", "init.weights"], "step": 0, "where": "blocks.0.mlp.up*"}]

faulty, seed = start()
model = Decoder(SplitAttention)
if faulty:
    slice_blocks(model)
nn.init.normal_(model.blocks[0].mlp.up.weight, std=0.1)
train(model, tokens(seed, STEPS))
