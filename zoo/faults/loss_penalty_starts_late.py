"""A penalty on the logits should start at step 3, and starts at step 4."""

import torch
from batches import tokens
from loops import cross_entropy
from models import Recurrent
from variant import start

EXPECT = [{"cause": "loss.value", "step": 3}]

faulty, seed = start()
model = Recurrent()
optimizer = torch.optim.Adam(model.parameters(), lr=1e-2)
for step, (text, targets) in enumerate(tokens(seed)):
    logits = model(text)
    loss = cross_entropy(logits, targets)
    if (step > 3) if faulty else (step >= 3):
        loss = loss + 1e-2 * logits.logsumexp(-1).square().mean()
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
