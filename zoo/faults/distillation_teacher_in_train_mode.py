"""Distillation: after the first validation b calls train() on the wrapper, which puts the teacher in train mode too.

https://github.com/vrvlive/knowlege-distillation/issues/2
"""

import torch
import torch.nn.functional as F
from torch import nn
from variant import start

EXPECT = [{"cause": "model.mode", "step": 3, "where": ["teacher", "teacher.*"]}]

b, seed = start()


def network(width):
    return nn.Sequential(
        nn.Conv1d(2, width, 5),
        nn.BatchNorm1d(width),
        nn.SiLU(),
        nn.AdaptiveAvgPool1d(2),
        nn.Flatten(),
        nn.Linear(2 * width, 6),
    )


class Distiller(nn.Module):
    def __init__(self):
        super().__init__()
        self.student, self.teacher = network(6), network(16).requires_grad_(False).eval()

    def forward(self, x):
        with torch.no_grad():
            soft = self.teacher(x)
        return self.student(x), soft


model = Distiller()
optimizer = torch.optim.SGD(model.student.parameters(), lr=0.05, momentum=0.9, weight_decay=5e-4)
signals, labels, validation = torch.randn(3, 10, 2, 24), torch.randint(6, (3, 10)), torch.randn(10, 2, 24)
for _ in range(2):
    for x, y in zip(signals, labels, strict=True):
        logits, soft = model(x)
        loss = 16 * F.kl_div((logits / 4).log_softmax(1), (soft / 4).softmax(1), reduction="batchmean")
        loss = 0.7 * loss + 0.3 * F.cross_entropy(logits, y)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        print(loss.item())
    model.student.eval()
    with torch.no_grad():
        model.student(validation)
    (model if b else model.student).train()
