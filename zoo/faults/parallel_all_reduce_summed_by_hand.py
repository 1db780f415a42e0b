"""With no optimizer, the ranks' gradients are summed and never divided."""

import torch
from batches import tokens
from decoder import Decoder
from job import STEPS, finish, share, start, sum_gradients
from loops import cross_entropy

RANKS = (1, 2)
EXPECT = [{"cause": "grad.scale", "step": 0, "where": "*", "says": "world size"}]

_, seed = start()
model = Decoder()
for inputs, targets in share(tokens(seed, STEPS, size=8)):
    model.zero_grad()
    cross_entropy(model(inputs), targets).backward()
    sum_gradients(model.parameters())
    with torch.no_grad():
        for parameter in model.parameters():
            parameter -= 0.1 * parameter.grad
finish(model)
