"""One loss scale doubles every other step and the other stays, with no overflow in either run."""

import torch
from batches import vectors
from loops import train_fp16
from models import MLP
from variant import start

changed, seed = start()
model = MLP()
scaler = torch.amp.GradScaler("cpu", init_scale=256.0, growth_interval=2 if changed else 2000)
train_fp16(model, vectors(seed), torch.optim.SGD(model.parameters(), lr=0.1, momentum=0.9), scaler)
