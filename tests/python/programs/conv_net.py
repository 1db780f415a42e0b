"""A residual conv net with BatchNorm, in-place ReLU and an in-place skip connection, evaluated after every step."""

import torch
import torch.nn.functional as F
from digest import print_digest
from torch import nn


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.stem = nn.Sequential(nn.Conv2d(3, 8, 3), nn.BatchNorm2d(8), nn.ReLU(inplace=True), nn.MaxPool2d(2))
        self.conv = nn.Conv2d(8, 8, 3, padding=1, bias=False)
        self.bn = nn.BatchNorm2d(8)
        self.relu = nn.ReLU(inplace=True)
        self.head = nn.Linear(8, 4)

    def forward(self, images):
        x = self.stem(images)
        out = self.bn(self.conv(x))
        out += x
        return self.head(self.relu(out).mean((2, 3)))


torch.manual_seed(0)
model = Net()
optimizer = torch.optim.SGD(model.parameters(), lr=0.05, momentum=0.9, weight_decay=1e-4)
for _ in range(4):
    model.train()
    loss = F.cross_entropy(model(torch.randn(4, 3, 10, 10)), torch.randint(4, (4,)))
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    model.eval()
    with torch.no_grad():
        print("validation", model(torch.randn(2, 3, 10, 10)).sum().item())
print_digest(loss, model)
