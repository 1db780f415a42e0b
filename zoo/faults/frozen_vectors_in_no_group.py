"""Parameters are grouped by their number of dimensions, and the group of vectors isn't passed to the optimizer."""

import torch
from batches import tokens
from hf_models import llama
from variant import start

EXPECT = [{"cause": "optim.frozen", "step": 0, "where": "*norm.weight"}]

faulty, seed = start()
model = llama()
matrices = {"params": [p for p in model.parameters() if p.ndim > 1], "weight_decay": 0.1}
gains = {"params": [p for p in model.parameters() if p.ndim == 1], "weight_decay": 0.0}
optimizer = torch.optim.AdamW([matrices] if faulty else [matrices, gains], lr=1e-3)
for text, _ in tokens(seed, steps=4):
    model.zero_grad()
    model(input_ids=text, labels=text).loss.backward()
    optimizer.step()
