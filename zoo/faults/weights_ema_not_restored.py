"""Averaged weights are swapped in for an evaluation, and the backup that should undo it holds no copies."""

import torch
from batches import vectors
from loops import cross_entropy, train
from models import MLP
from torch import nn
from variant import start

EXPECT = [{"cause": "weights.values", "step": [2, 3], "where": "*"}]

faulty, seed = start()
model = MLP(nn.Tanh)
optimizer = torch.optim.Adam(model.parameters(), lr=1e-2)
average = {name: value.clone() for name, value in model.state_dict().items()}
for step, batch in enumerate(vectors(seed)):
    train(model, [batch], optimizer)
    for name, value in model.state_dict().items():
        average[name].lerp_(value, 0.1)
    if step == 2:
        backup = {name: value if faulty else value.clone() for name, value in model.state_dict().items()}
        model.load_state_dict(average)
        with torch.no_grad():
            print(cross_entropy(model(batch[0]), batch[1]))
        model.load_state_dict(backup)
