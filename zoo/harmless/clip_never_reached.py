"""One run clips at a norm that its gradients never reach, and zeroes them instead of freeing them."""

import torch
import torch.nn.functional as F
from batches import vectors
from models import MLP
from torch import nn
from variant import start

changed, seed = start()
model = MLP()
optimizer = torch.optim.Adam(model.parameters(), lr=1e-3)
for inputs, labels in vectors(seed):
    optimizer.zero_grad(set_to_none=not changed)
    F.cross_entropy(model(inputs), labels).backward()
    if changed:
        nn.utils.clip_grad_norm_(model.parameters(), 100.0)
    optimizer.step()
