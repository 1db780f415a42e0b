"""A triplet network with a hand-written Yogi: b averages the square of the signed term, where a subtracts the term.

https://github.com/google-deepmind/optax/pull/288
"""

import torch
from torch import nn
from variant import start

EXPECT = [{"cause": "optim.rule", "step": 0, "where": "*"}]

b, seed = start()


class Yogi(torch.optim.Optimizer):
    def __init__(self, parameters, lr):
        super().__init__(parameters, {"lr": lr, "betas": (0.9, 0.999), "eps": 1e-3})

    @torch.no_grad()
    def step(self):
        for group in self.param_groups:
            beta1, beta2 = group["betas"]
            for p in group["params"]:
                state = self.state[p]
                if not state:
                    state.update(step=0, exp_avg=torch.zeros_like(p), exp_avg_sq=torch.full_like(p, 1e-6))
                state["step"] += 1
                first, second = state["exp_avg"].lerp_(p.grad, 1 - beta1), state["exp_avg_sq"]
                signed = (second - p.grad**2).sign() * p.grad**2
                if b:
                    second.lerp_(signed**2, 1 - beta2)
                else:
                    second.sub_(signed, alpha=1 - beta2)
                root = (second / (1 - beta2 ** state["step"])).sqrt() + group["eps"]
                p.addcdiv_(first, root, value=-group["lr"] / (1 - beta1 ** state["step"]))


model = nn.Sequential(nn.Linear(14, 24), nn.PReLU(), nn.Linear(24, 8, bias=False))
criterion, optimizer = nn.TripletMarginLoss(), Yogi(model.parameters(), lr=0.01)
for anchor, offset, negative in torch.randn(5, 3, 12, 14):
    optimizer.zero_grad()
    loss = criterion(model(anchor), model(anchor + 0.7 * offset), model(negative))
    loss.backward()
    optimizer.step()
    print(loss.item())
