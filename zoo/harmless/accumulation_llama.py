"""Llama on one batch against two micro-batches."""

import torch
from batches import micro_batches, tokens
from hf_models import llama
from variant import start

changed, seed = start()
count = 2 if changed else 1
model = llama()
optimizer = torch.optim.AdamW(model.parameters(), lr=1e-3)
for batch in tokens(seed, steps=4):
    for text, _ in micro_batches(*batch, count):
        (model(input_ids=text, labels=text).loss / count).backward()
    optimizer.step()
    optimizer.zero_grad()
