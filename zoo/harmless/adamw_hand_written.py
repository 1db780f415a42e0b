"""AdamW against the same formula in a custom optimizer, with other names for its settings and state."""

import torch
from batches import vectors
from loops import train
from models import MLP
from torch import nn
from variant import start

changed, seed = start()


class Decoupled(torch.optim.Optimizer):
    @torch.no_grad()
    def step(self):
        (group,) = self.param_groups
        for parameter in group["params"]:
            state, grad = self.state[parameter], parameter.grad
            state["t"] = state.get("t", 0) + 1
            state["m"] = 0.9 * state.get("m", 0) + 0.1 * grad
            state["v"] = 0.999 * state.get("v", 0) + 0.001 * grad * grad
            mean, square = state["m"] / (1 - 0.9 ** state["t"]), state["v"] / (1 - 0.999 ** state["t"])
            parameter -= group["lr"] * (mean / (square.sqrt() + 1e-8) + group["decay"] * parameter)


model = MLP(nn.GELU)
if changed:
    optimizer = Decoupled(model.parameters(), {"lr": 1e-3, "decay": 0.1})
else:
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-3, weight_decay=0.1)
train(model, vectors(seed), optimizer)
