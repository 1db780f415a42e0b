"""Adam's epsilon is 1e-6 instead of 1e-8, with weights and state in bf16."""

import torch
from batches import tokens
from decoder import Decoder
from loops import train
from variant import start

EXPECT = [{"cause": "optim.eps", "step": 0, "where": "*"}]

faulty, seed = start()
model = Decoder().to(torch.bfloat16)
train(model, tokens(seed), torch.optim.AdamW(model.parameters(), lr=1e-2, eps=1e-6 if faulty else 1e-8))
