"""After an interruption the loader starts from the top instead of skipping the batches already used."""

import torch
from batches import tokens
from decoder import Decoder
from loops import train
from variant import start

EXPECT = [{"cause": "data.order", "step": 3}]

faulty, seed = start()
data = tokens(seed)
model = Decoder()
optimizer = torch.optim.AdamW(model.parameters(), lr=1e-3)
train(model, data[:3], optimizer)
train(model, data[:3] if faulty else data[3:], optimizer)
