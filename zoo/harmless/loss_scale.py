"""Another loss scale, with no overflow in either run."""

import torch
from batches import tokens
from decoder import Decoder
from loops import train_fp16
from variant import start

changed, seed = start()
model = Decoder()
scaler = torch.amp.GradScaler("cpu", init_scale=2.0**13 if changed else 2.0**10)
train_fp16(model, tokens(seed), torch.optim.AdamW(model.parameters(), lr=1e-3), scaler)
