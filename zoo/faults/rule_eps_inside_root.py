"""A custom RMSprop has the same settings as PyTorch's, but adds epsilon under the square root."""

import torch
from batches import vectors
from loops import train
from models import MLP
from variant import start

EXPECT = [{"cause": ["optim.rule", "optim.eps"], "step": 0, "where": "*"}]

faulty, seed = start()


class RootOfSum(torch.optim.Optimizer):
    @torch.no_grad()
    def step(self):
        (group,) = self.param_groups
        for parameter in group["params"]:
            square = self.state[parameter].setdefault("square_avg", torch.zeros_like(parameter))
            square.lerp_(parameter.grad.square(), 1 - group["alpha"])
            parameter.addcdiv_(parameter.grad, (square + group["eps"]).sqrt(), value=-group["lr"])


model = MLP()
settings = {"lr": 1e-3, "alpha": 0.9, "eps": 1e-6}
optimizer = RootOfSum(model.parameters(), settings) if faulty else torch.optim.RMSprop(model.parameters(), **settings)
train(model, vectors(seed), optimizer)
