"""A new logging line picks a sample at random, which shifts every later dropout mask."""

import torch
import torch.nn.functional as F
from batches import vectors
from models import MLP
from variant import start

EXPECT = [{"cause": "rng.stream", "step": 3}]

faulty, seed = start()
model = MLP(dropout=0.2)
optimizer = torch.optim.Adam(model.parameters(), lr=1e-2)
for step, (inputs, labels) in enumerate(vectors(seed)):
    if faulty and step == 3:
        print("example", inputs[torch.randint(len(inputs), ())])
    loss = F.cross_entropy(model(inputs), labels)
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
