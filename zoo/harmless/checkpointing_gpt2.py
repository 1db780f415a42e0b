"""transformers' own gradient checkpointing, with dropout."""

from batches import tokens
from hf_models import gpt2, train_lm
from variant import start

changed, seed = start()
model = gpt2(resid_pdrop=0.1, attn_pdrop=0.1)
if changed:
    model.gradient_checkpointing_enable({"use_reentrant": False})
train_lm(model, tokens(seed, steps=4))
