"""A model whose results depend on its surroundings. Each argument is a statement, run before the model is built.

A statement that starts with `late:` runs before step 2 instead.
"""

import os
import sys

for statement in sys.argv[1:]:
    if statement.startswith("import "):
        exec(statement)

import torch  # noqa: E402
from torch import nn  # noqa: E402


class Gate(nn.Module):
    def forward(self, x):
        return x.tanh() * gain()


def gain():
    """Wrong if DEMO_ONE is set, or both halves of the pair."""
    return 1.01 if "DEMO_ONE" in os.environ or {"DEMO_LEFT", "DEMO_RIGHT"} <= os.environ.keys() else 1.0


class Tiny(nn.Module):
    def forward(self, x):
        return x * 1e-20 * 1e-19 * 1e20 * 1e19


class Holder(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, x):
        return self.function(x)


class Attention(nn.Module):
    def forward(self, x):
        heads = x.view(-1, 2, 4, 4)
        return nn.functional.scaled_dot_product_attention(heads, heads, heads).flatten(1)


torch.manual_seed(0)
layer, autocast, loading = Gate, False, {}
for statement in sys.argv[1:]:
    if not statement.startswith(("import ", "late:")):
        exec(statement)
model = nn.Sequential(nn.Linear(16, 32), layer(), nn.Linear(32, 4))
data = torch.utils.data.TensorDataset(torch.randn(32, 16), torch.randint(4, (32,)))
for step, (inputs, labels) in enumerate(torch.utils.data.DataLoader(data, 8, **loading)):
    for statement in sys.argv[1:] if step == 2 else ():
        if statement.startswith("late:"):
            exec(statement[5:])
    with torch.autocast("cpu", enabled=autocast):
        nn.functional.cross_entropy(model(inputs), labels).backward()
    with torch.no_grad():  # An optimizer would import the compiler, which takes as long as PyTorch does.
        for weight in model.parameters():
            weight -= 0.1 * weight.grad
            weight.grad = None
