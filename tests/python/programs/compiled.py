"""The three ways to use torch.compile, three steps each, with dynamo's counts of graphs and graph breaks."""

import torch
import torch.nn.functional as F
from digest import print_digest
from torch import nn
from torch._dynamo.utils import counters


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.hidden = nn.Linear(16, 32)
        self.act = nn.Tanh()
        self.head = nn.Linear(32, 4)

    def forward(self, x):
        return self.head(self.act(self.hidden(x)))


def train_step(model, optimizer, inputs, labels):
    loss = F.cross_entropy(model(inputs), labels)
    loss.backward()
    optimizer.step()
    optimizer.zero_grad()
    return loss.detach()


def train(model, step):
    counters.clear()
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    for _ in range(3):
        loss = step(model, optimizer, torch.randn(8, 16), torch.randint(4, (8,)))
    assert counters["stats"]["unique_graphs"] > 0
    print("graphs", counters["stats"]["unique_graphs"], "breaks", sum(counters["graph_break"].values()))
    print_digest(loss, model)


torch.manual_seed(0)
train(torch.compile(Net(), backend="inductor"), train_step)

in_place = Net()
in_place.compile(backend="aot_eager")
train(in_place, train_step)

train(Net(), torch.compile(train_step, backend="eager"))
