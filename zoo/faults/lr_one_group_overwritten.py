"""A hand-written schedule sets the same rate on every group, and the head loses its multiplier."""

import torch
from batches import tokens
from loops import train
from models import Recurrent
from torch import nn
from variant import start

EXPECT = [{"cause": "optim.lr", "step": 0, "where": "head.*"}]

faulty, seed = start()
model = Recurrent(nn.GRU)
body = [*model.embed.parameters(), *model.rnn.parameters()]
optimizer = torch.optim.Adam([{"params": body}, {"params": model.head.parameters()}])
for step, batch in enumerate(tokens(seed)):
    for group, multiplier in zip(optimizer.param_groups, [1, 10], strict=True):
        group["lr"] = 1e-3 * 0.9**step * (1 if faulty else multiplier)
    train(model, [batch], optimizer)
