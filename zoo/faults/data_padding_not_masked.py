"""Padding isn't masked out of the targets, which shows only once a batch has a short text."""

import torch
from batches import tokens
from decoder import Decoder
from loops import train
from variant import start

EXPECT = [{"cause": "data.values", "step": 2}]

faulty, seed = start()
data = tokens(seed)
for text, targets in data[2:]:
    text[0, 10:] = 0
    targets[0, 9:] = 0 if faulty else -100
train(Decoder(), data, autocast=torch.bfloat16)
