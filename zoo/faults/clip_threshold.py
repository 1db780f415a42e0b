"""Gradients are clipped to another norm."""

import torch
from batches import tokens
from hf_models import llama
from torch import nn
from variant import start

EXPECT = [{"cause": "grad.clip", "step": 0}]

faulty, seed = start()
model = llama()
optimizer = torch.optim.AdamW(model.parameters(), lr=1e-3)
for text, _ in tokens(seed, steps=4):
    model(input_ids=text, labels=text).loss.backward()
    nn.utils.clip_grad_norm_(model.parameters(), 0.3 if faulty else 1.0)
    optimizer.step()
    optimizer.zero_grad()
