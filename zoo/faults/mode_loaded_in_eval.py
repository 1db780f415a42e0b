"""A loaded model comes in evaluation mode, and is fine-tuned without dropout."""

from batches import tokens
from hf_models import gpt2, train_lm
from variant import start

EXPECT = [{"cause": "model.mode", "step": 0, "where": "*"}]

faulty, seed = start()
model = gpt2(resid_pdrop=0.1, attn_pdrop=0.1).eval()
if not faulty:
    model.train()
train_lm(model, tokens(seed, steps=4))
