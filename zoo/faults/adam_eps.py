"""Adam's epsilon is 1e-6 instead of 1e-8."""

import torch
from batches import tokens
from hf_models import llama, train_lm
from variant import start

EXPECT = [{"cause": "optim.eps", "step": 0, "where": "*"}]

faulty, seed = start()
model = llama()
optimizer = torch.optim.AdamW(model.parameters(), lr=1e-3, eps=1e-6 if faulty else 1e-8)
train_lm(model, tokens(seed, steps=4), optimizer)
