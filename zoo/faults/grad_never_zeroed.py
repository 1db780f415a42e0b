"""zero_grad is never called."""

import torch
import torch.nn.functional as F
from batches import images
from models import ConvNet
from variant import start

EXPECT = [{"cause": "grad.stale", "step": 1, "where": "*"}]

faulty, seed = start()
model = ConvNet()
optimizer = torch.optim.Adam(model.parameters(), lr=1e-3)
for image, labels in images(seed):
    if not faulty:
        optimizer.zero_grad()
    F.cross_entropy(model(image), labels).backward()
    optimizer.step()
