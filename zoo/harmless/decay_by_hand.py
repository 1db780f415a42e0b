"""AdamW's decay against the same decay applied by the script, just before the optimizer's step."""

import torch
import torch.nn.functional as F
from batches import vectors
from models import MLP
from variant import start

changed, seed = start()
model = MLP(torch.nn.Tanh)
optimizer = torch.optim.AdamW(model.parameters(), lr=1e-2, weight_decay=0.0 if changed else 0.1)
for inputs, labels in vectors(seed):
    optimizer.zero_grad()
    F.cross_entropy(model(inputs), labels).backward()
    for parameter in model.parameters() if changed else ():
        parameter.data.mul_(1 - 1e-2 * 0.1)
    optimizer.step()
