"""The model is wrapped in a module that also computes the loss."""

import torch
from batches import tokens
from decoder import Decoder
from loops import cross_entropy
from torch import nn
from variant import start

changed, seed = start()


class Task(nn.Module):
    def __init__(self, network):
        super().__init__()
        self.network = network

    def forward(self, text, targets):
        return cross_entropy(self.network(text), targets)


model = Decoder()
task = Task(model)
optimizer = torch.optim.AdamW(model.parameters(), lr=1e-3)
for text, targets in tokens(seed):
    (task(text, targets) if changed else cross_entropy(model(text), targets)).backward()
    optimizer.step()
    optimizer.zero_grad()
