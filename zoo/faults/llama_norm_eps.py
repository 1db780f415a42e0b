"""RMSNorm's epsilon is the library's default, 1e-6, where the reference has 1e-5."""

from batches import tokens
from hf_models import llama, train_lm
from variant import start

EXPECT = [{"cause": "model.forward", "step": 0, "where": "model.layers.0.input_layernorm"}]

faulty, seed = start()
model = llama(rms_norm_eps=1e-6 if faulty else 1e-5)
train_lm(model, tokens(seed, steps=4))
