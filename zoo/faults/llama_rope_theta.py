"""The rotary base is left at its default, which changes the buffer of frequencies."""

from batches import tokens
from hf_models import llama, train_lm
from variant import start

EXPECT = [{"cause": ["init.weights", "model.forward"], "step": 0, "where": "model.rotary_emb*"}]

faulty, seed = start()
model = llama(rope_parameters={"rope_type": "default", "rope_theta": 10_000.0 if faulty else 500_000.0})
train_lm(model, tokens(seed, steps=4))
