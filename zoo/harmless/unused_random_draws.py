"""One run draws random numbers for logging, and nothing in training uses the generator."""

import random

import torch
from batches import vectors
from loops import train
from models import MLP
from variant import start

changed, seed = start()
model = MLP()
optimizer = torch.optim.Adam(model.parameters(), lr=1e-2)
for inputs, labels in vectors(seed):
    if changed:
        print("example", inputs[torch.randint(len(inputs), ())], random.random())
    train(model, [(inputs, labels)], optimizer)
