"""AdamW's plain loop against its fused kernel."""

import torch
from batches import tokens
from decoder import Decoder
from loops import train
from variant import start

changed, seed = start()
model = Decoder()
train(model, tokens(seed, steps=8), torch.optim.AdamW(model.parameters(), lr=1e-3, weight_decay=0.1, fused=changed))
