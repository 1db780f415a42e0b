"""SGD with momentum against the same update with no optimizer."""

import torch
from batches import vectors
from loops import cross_entropy, train
from models import MLP
from torch import nn
from variant import start

changed, seed = start()
model = MLP(nn.Tanh)
if changed:
    velocities = [torch.zeros_like(parameter) for parameter in model.parameters()]
    for inputs, labels in vectors(seed):
        model.zero_grad()
        cross_entropy(model(inputs), labels).backward()
        for parameter, velocity in zip(model.parameters(), velocities, strict=True):
            parameter.data -= 0.05 * velocity.mul_(0.9).add_(parameter.grad)
else:
    train(model, vectors(seed), torch.optim.SGD(model.parameters(), lr=0.05, momentum=0.9))
