"""The learning rate is 3e-3 instead of 3e-4."""

import torch
from batches import tokens
from hf_models import gpt2, train_lm
from variant import start

EXPECT = [{"cause": "optim.lr", "step": 0}]

faulty, seed = start()
model = gpt2()
optimizer = torch.optim.AdamW(model.parameters(), lr=3e-3 if faulty else 3e-4)
train_lm(model, tokens(seed, steps=4), optimizer, autocast=torch.bfloat16)
