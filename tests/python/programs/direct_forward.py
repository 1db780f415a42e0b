"""`model.forward(x)`, which skips the root module's hooks."""

import torch
import torch.nn.functional as F
from digest import print_digest
from torch import nn


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.gain = nn.Parameter(torch.ones(32))
        self.hidden = nn.Linear(16, 32)
        self.head = nn.Linear(32, 4)

    def forward(self, x):
        return self.head(self.gain * F.relu(self.hidden(x)))


torch.manual_seed(0)
model = Net()
optimizer = torch.optim.Adagrad(model.parameters(), lr=0.05)
for _ in range(4):
    loss = F.cross_entropy(model.forward(torch.randn(8, 16)), torch.randint(4, (8,)))
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
print_digest(loss, model)
