"""Without weight decay, Adam and AdamW are one formula."""

import torch
from batches import tokens
from loops import train
from models import Recurrent
from variant import start

changed, seed = start()
model = Recurrent()
kind = torch.optim.Adam if changed else torch.optim.AdamW
train(model, tokens(seed), kind(model.parameters(), lr=1e-2, weight_decay=0.0))
