"""A converter forgets that GPT-2's Conv1D stores its weight transposed, and the square one loads without an error."""

import torch
from batches import tokens
from hf_models import gpt2, train_lm
from torch import nn
from variant import start

EXPECT = [{"cause": "init.weights", "step": 0, "where": "transformer.h.1.attn.c_proj.weight"}]

faulty, seed = start()
model = gpt2()
projection = model.transformer.h[1].attn.c_proj
linear = nn.Linear(64, 64)
with torch.no_grad():
    projection.weight.copy_(linear.weight if faulty else linear.weight.T)
train_lm(model, tokens(seed, steps=4))
