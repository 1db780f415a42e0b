"""Validation runs without gradients but in training mode, so it changes the running statistics."""

import torch
from batches import images
from loops import train
from models import ConvNet
from variant import start

EXPECT = [{"cause": ["model.mode", "weights.values"], "step": [2, 3], "where": "*"}]

faulty, seed = start()
model = ConvNet()
optimizer = torch.optim.SGD(model.parameters(), lr=0.05, momentum=0.9)
[(held_out, _)] = images(seed + 1, steps=1)
for step, batch in enumerate(images(seed)):
    model.train()
    train(model, [batch], optimizer)
    if step == 2:
        if not faulty:
            model.eval()
        with torch.no_grad():
            print(model(held_out).argmax(-1))
