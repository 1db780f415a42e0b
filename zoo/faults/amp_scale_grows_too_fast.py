"""The growth factor and interval are swapped, so the scale overflows at step 2."""

import torch
from batches import tokens
from decoder import Decoder
from loops import train_fp16
from variant import start

EXPECT = [{"cause": "amp.scale", "step": 2}]

faulty, seed = start()
factor, interval = (2000, 2) if faulty else (2, 2000)
scaler = torch.amp.GradScaler("cpu", init_scale=2.0**14, growth_factor=float(factor), growth_interval=interval)
model = Decoder()
train_fp16(model, tokens(seed), torch.optim.AdamW(model.parameters(), lr=1e-3), scaler)
