"""beta2 is left at 0.999 instead of 0.95. The state differs at once, and the weights a step later."""

import torch
from batches import tokens
from decoder import Decoder
from loops import train
from variant import start

EXPECT = [{"cause": "optim.betas", "step": [0, 1], "where": "*"}]

faulty, seed = start()
model = Decoder()
train(model, tokens(seed), torch.optim.AdamW(model.parameters(), lr=1e-3, betas=(0.9, 0.999 if faulty else 0.95)))
