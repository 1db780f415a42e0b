"""Code that logs the embeddings' similarities normalizes the table in place."""

import torch
from batches import tokens
from loops import train
from models import Recurrent
from torch import nn
from variant import start

EXPECT = [{"cause": "weights.values", "step": [3, 4], "where": "embed.weight"}]

faulty, seed = start()
model = Recurrent(nn.GRU)
optimizer = torch.optim.RMSprop(model.parameters(), lr=1e-3)
for step, batch in enumerate(tokens(seed)):
    train(model, [batch], optimizer)
    if step == 3:
        table = model.embed.weight.data if faulty else model.embed.weight.data.clone()
        table /= table.norm(dim=1, keepdim=True)
        print((table @ table.T).mean())
