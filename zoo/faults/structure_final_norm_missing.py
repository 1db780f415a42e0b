"""A port leaves out the norm before the output layer."""

from batches import tokens
from hf_models import llama, train_lm
from torch import nn
from variant import start

EXPECT = [{"cause": "model.structure", "step": 0, "where": "model.norm*"}]

faulty, seed = start()
model = llama()
if faulty:
    model.model.norm = nn.Identity()
train_lm(model, tokens(seed, steps=4))
