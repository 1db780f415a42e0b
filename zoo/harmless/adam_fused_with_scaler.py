"""Fused Adam unscales inside its kernel, so its gradients still carry the loss scale when the step begins."""

import torch
from batches import vectors
from loops import train_fp16
from models import MLP
from torch import nn
from variant import start

changed, seed = start()
model = MLP(nn.GELU)
optimizer = torch.optim.Adam(model.parameters(), lr=1e-2, fused=changed)
train_fp16(model, vectors(seed), optimizer, torch.amp.GradScaler("cpu", init_scale=1024.0))
