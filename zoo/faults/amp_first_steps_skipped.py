"""The loss scale starts so high that the first steps overflow and are skipped."""

import torch
from batches import vectors
from loops import train_fp16
from models import MLP
from variant import start

EXPECT = [{"cause": "amp.scale", "step": 0}]

faulty, seed = start()
model = MLP()
scaler = torch.amp.GradScaler("cpu", init_scale=2.0**22 if faulty else 2.0**10, backoff_factor=0.125)
train_fp16(model, vectors(seed), torch.optim.Adam(model.parameters(), lr=1e-2), scaler)
