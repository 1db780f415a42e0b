"""GPT-2 with eager against fused attention. Its key bias has a gradient that is pure rounding."""

from batches import tokens
from hf_models import gpt2, train_lm
from variant import start

changed, seed = start()
model = gpt2(attn_implementation="sdpa" if changed else "eager")
train_lm(model, tokens(seed, steps=8))
