"""`hungry.py CASE` trains under a limit on its memory, 600 MiB above what it has when it starts."""

import resource
import sys

import torch
from torch import nn

CASE = sys.argv[1]
width, batch = {"activations": (256, 150_000), "optimizer": (3700, 2)}.get(CASE, (256, 8))
torch.optim.AdamW(nn.Linear(1, 1).parameters()).step()  # imports what it needs
with open("/proc/self/statm") as file:
    limit = int(file.read().split()[0]) * resource.getpagesize() + (600 << 20)
resource.setrlimit(resource.RLIMIT_AS, (limit, limit))

model = nn.Sequential(*(layer for _ in range(3) for layer in (nn.Linear(width, width), nn.GELU())))
optimizer = torch.optim.AdamW(model.parameters())
kept = []
for _ in range(60):
    optimizer.zero_grad()
    model(torch.randn(batch, width)).square().mean().backward()
    optimizer.step()
    kept.append(torch.ones(4 << 20))
    if CASE != "leak":
        del kept[:-4]
