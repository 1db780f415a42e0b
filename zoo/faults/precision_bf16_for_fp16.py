"""Autocast is left at the CPU's default type, bf16, where the reference asks for fp16."""

import torch
from batches import vectors
from loops import train
from models import MLP
from torch import nn
from variant import start

EXPECT = [{"cause": "precision.dtype", "step": 0, "where": "*"}]

faulty, seed = start()
model = MLP(nn.GELU)
train(model, vectors(seed), autocast=torch.bfloat16 if faulty else torch.float16)
