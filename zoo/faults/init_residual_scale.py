"""The residual projections aren't scaled down by the depth, because the test for their name no longer matches."""

import math

import torch
from batches import tokens
from decoder import Decoder
from loops import train
from variant import start

EXPECT = [{"cause": "init.weights", "step": 0, "where": "blocks.*.attn.proj.weight"}]

faulty, seed = start()
model = Decoder()
suffix = "c_proj.weight" if faulty else "proj.weight"
with torch.no_grad():
    for name, parameter in model.named_parameters():
        if name.endswith(suffix):
            parameter /= math.sqrt(2 * len(model.blocks))
train(model, tokens(seed))
