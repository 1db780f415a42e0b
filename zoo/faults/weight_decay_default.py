"""weight_decay isn't passed on, so AdamW uses its default of 0.01 instead of 0.1."""

import torch
from batches import tokens
from hf_models import llama, train_lm
from variant import start

EXPECT = [{"cause": "optim.weight_decay", "step": 0, "where": "*"}]

faulty, seed = start()
model = llama()
options = {} if faulty else {"weight_decay": 0.1}
train_lm(model, tokens(seed, steps=4), torch.optim.AdamW(model.parameters(), lr=1e-3, **options))
