"""A mean teacher: b uses log targets in the KL term, backpropagates the two terms in turn and averages with lerp."""

import copy

import torch
import torch.nn.functional as F
from torch import nn
from variant import start

b, seed = start()
student = nn.Sequential(nn.Linear(18, 32), nn.LayerNorm(32), nn.GELU(), nn.Linear(32, 6))
teacher = copy.deepcopy(student).requires_grad_(False).eval()
optimizer = torch.optim.SGD(student.parameters(), lr=0.1, momentum=0.9, nesterov=True)
for x in torch.randn(7, 20, 18):
    logits = student(x + 0.5 * torch.randn_like(x))
    with torch.no_grad():
        soft = teacher(x) / 2
    supervised, predicted = F.cross_entropy(logits[:8], x[:8, :6].argmax(1)), (logits / 2).log_softmax(1)
    optimizer.zero_grad()
    if b:
        consistency = 4 * F.kl_div(predicted, soft.log_softmax(1), reduction="batchmean", log_target=True)
        supervised.backward(retain_graph=True)
        consistency.backward()
    else:
        consistency = 4 * F.kl_div(predicted, soft.softmax(1), reduction="batchmean")
        (supervised + consistency).backward()
    optimizer.step()
    with torch.no_grad():
        for average, current in zip(teacher.parameters(), student.parameters(), strict=True):
            if b:
                average.lerp_(current, 0.1)
            else:
                average.mul_(0.9).add_(current, alpha=0.1)
    print((supervised + consistency).item())
