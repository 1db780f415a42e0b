"""The seed is set inside the loop, so every step uses the same dropout masks."""

import torch
from batches import tokens
from hf_models import gpt2, train_lm
from variant import start

EXPECT = [{"cause": "rng.stream", "step": 1}]

faulty, seed = start()
model = gpt2(resid_pdrop=0.1, embd_pdrop=0.1)
optimizer = torch.optim.AdamW(model.parameters(), lr=1e-3)
torch.manual_seed(seed)
for batch in tokens(seed, steps=4):
    if faulty:
        torch.manual_seed(seed)
    train_lm(model, [batch], optimizer)
