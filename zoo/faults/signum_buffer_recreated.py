"""A forecaster trained with a hand-written Signum: b creates the momentum buffer anew in every step.

https://github.com/kozistr/pytorch_optimizer/pull/516
"""

import torch
import torch.nn.functional as F
from torch import nn
from variant import start

EXPECT = [{"cause": "optim.state", "step": 1, "where": "*"}]

b, seed = start()


class Signum(torch.optim.Optimizer):
    def __init__(self, parameters, lr, momentum=0.9):
        super().__init__(parameters, {"lr": lr, "momentum": momentum})

    @torch.no_grad()
    def step(self):
        for group in self.param_groups:
            for p in group["params"]:
                if b or not self.state[p]:
                    self.state[p]["momentum_buffer"] = torch.zeros_like(p)
                average = self.state[p]["momentum_buffer"].lerp_(p.grad, 1 - group["momentum"])
                p.add_(average.sign(), alpha=-group["lr"])


model = nn.Sequential(
    nn.Conv1d(1, 8, 3), nn.ELU(), nn.Conv1d(8, 8, 3, dilation=2), nn.ELU(), nn.Flatten(), nn.Linear(80, 4)
)
optimizer = Signum(model.parameters(), lr=2e-3)
series = torch.arange(400).mul(0.3).sin() + 0.3 * torch.randn(400)
for _ in range(6):
    windows = series.unfold(0, 20, 1)[torch.randint(380, (12,))]
    loss = F.huber_loss(model(windows[:, None, :16]), windows[:, 16:])
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    print(loss.item())
