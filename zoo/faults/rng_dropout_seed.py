"""The weights and data are the same, but training is seeded differently, so dropout draws other masks."""

import torch
from batches import tokens
from decoder import Decoder
from loops import train
from variant import start

EXPECT = [{"cause": "rng.stream", "step": 0}]

faulty, seed = start()
model = Decoder(dropout=0.1)
torch.manual_seed(seed + (1234 if faulty else 42))
train(model, tokens(seed))
