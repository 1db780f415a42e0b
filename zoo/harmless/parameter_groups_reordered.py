"""One group of parameters against one group for each, in reverse order."""

import torch
from batches import tokens
from decoder import Decoder
from loops import train
from variant import start

changed, seed = start()
model = Decoder()
parameters = list(model.parameters())
groups = [{"params": [parameter]} for parameter in reversed(parameters)] if changed else parameters
train(model, tokens(seed), torch.optim.AdamW(groups, lr=1e-3))
