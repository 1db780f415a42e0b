"""The reference takes one big batch. Run b accumulates two halves and doesn't divide their losses by two.

A report of this kind of fault: https://github.com/openai/guided-diffusion/issues/111
"""

import torch
from batches import micro_batches, tokens
from decoder import Decoder
from loops import cross_entropy
from variant import start

EXPECT = [{"cause": ["grad.scale", "loss.value"], "step": 0}]

faulty, seed = start()
model = Decoder()
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
for batch in tokens(seed):
    for text, targets in micro_batches(*batch, 2 if faulty else 1):
        cross_entropy(model(text), targets).backward()
    optimizer.step()
    optimizer.zero_grad()
