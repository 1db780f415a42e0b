"""A hand-written optimizer decays the weights without multiplying by the learning rate."""

import torch
from batches import images
from loops import train
from models import ConvNet
from variant import start

EXPECT = [{"cause": ["optim.weight_decay", "optim.rule"], "step": 0, "where": "*"}]

faulty, seed = start()


class Descent(torch.optim.Optimizer):
    @torch.no_grad()
    def step(self):
        for group in self.param_groups:
            for parameter in group["params"]:
                parameter *= 1 - group["weight_decay"] * (1 if faulty else group["lr"])
                parameter -= group["lr"] * parameter.grad


model = ConvNet()
train(model, images(seed), Descent(model.parameters(), {"lr": 0.1, "weight_decay": 1e-2}))
