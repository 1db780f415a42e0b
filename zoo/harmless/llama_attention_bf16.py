"""Llama, all in bf16, with eager against fused attention."""

import torch
from batches import tokens
from hf_models import llama, train_lm
from variant import start

changed, seed = start()
model = llama(attn_implementation="sdpa" if changed else "eager").to(torch.bfloat16)
train_lm(model, tokens(seed, steps=8))
