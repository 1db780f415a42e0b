"""`task.py` in PyTorch."""

import task
import torch
from torch import nn

options = task.options()


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed = nn.Embedding(task.VOCABULARY, task.WIDTH)
        self.norm = nn.LayerNorm(task.WIDTH)
        self.square = nn.Linear(task.WIDTH, task.WIDTH)
        self.drop = nn.Dropout(options.dropout)
        self.head = nn.Linear(task.WIDTH, task.CLASSES)

    def forward(self, tokens):
        return self.head(self.drop(self.square(self.norm(self.embed(tokens).mean(1))).tanh()))


torch.manual_seed(options.seed)
model = Net()
if options.load:
    model.load_state_dict(torch.load(options.load))
optimizer = torch.optim.SGD(model.parameters(), task.RATE, task.MOMENTUM)
for tokens, labels in task.batches(options.data):
    loss = nn.functional.cross_entropy(model(torch.tensor(tokens)), torch.tensor(labels))
    loss.backward()
    optimizer.step()
    optimizer.zero_grad()
    task.report(loss.item())
