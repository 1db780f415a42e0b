"""Dense against sparse gradients for an embedding, with plain SGD."""

import torch
from batches import tokens
from loops import train
from models import Recurrent
from variant import start

changed, seed = start()
model = Recurrent()
model.embed.sparse = changed
train(model, tokens(seed), torch.optim.SGD(model.parameters(), lr=0.5))
