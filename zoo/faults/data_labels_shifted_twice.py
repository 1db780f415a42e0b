"""The labels are shifted by the collator, and again by the model."""

import torch
from batches import tokens
from hf_models import llama
from variant import start

EXPECT = [{"cause": "data.values", "step": 0}]

faulty, seed = start()
model = llama()
optimizer = torch.optim.AdamW(model.parameters(), lr=1e-3)
for text, next_tokens in tokens(seed, steps=4):
    model(input_ids=text, labels=next_tokens if faulty else text).loss.backward()
    optimizer.step()
    optimizer.zero_grad()
