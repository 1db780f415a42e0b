"""One run has bf16 autocast on, and the reference runs in fp32."""

import torch
from batches import tokens
from hf_models import llama, train_lm
from variant import start

EXPECT = [{"cause": "precision.dtype", "step": 0, "where": "*"}]

faulty, seed = start()
model = llama()
train_lm(model, tokens(seed, steps=4), autocast=torch.bfloat16 if faulty else None)
