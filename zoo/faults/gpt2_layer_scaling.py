"""Attention scores are also divided by the layer's number, which leaves the first layer as it was."""

from batches import tokens
from hf_models import gpt2, train_lm
from variant import start

EXPECT = [{"cause": "model.forward", "step": 0, "where": "transformer.h.1.attn"}]

faulty, seed = start()
model = gpt2(scale_attn_by_inverse_layer_idx=faulty)
train_lm(model, tokens(seed, steps=4))
