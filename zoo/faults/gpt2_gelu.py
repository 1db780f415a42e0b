"""GPT-2 uses the exact GELU instead of its tanh approximation."""

from batches import tokens
from hf_models import gpt2, train_lm
from variant import start

EXPECT = [{"cause": "model.forward", "step": 0, "where": "transformer.h.0.mlp.act"}]

faulty, seed = start()
model = gpt2(activation_function="gelu" if faulty else "gelu_new")
train_lm(model, tokens(seed, steps=4))
