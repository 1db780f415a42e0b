"""fp16 autocast with a loss scale that grows until the gradients overflow, so that steps 2 and 5 are skipped."""

import torch
import torch.nn.functional as F
from digest import print_digest
from torch import nn

torch.manual_seed(0)
model = nn.Sequential(nn.Linear(16, 32), nn.GELU(), nn.Linear(32, 4))
optimizer = torch.optim.Adam(model.parameters(), lr=1e-2)
scaler = torch.amp.GradScaler("cpu", 2.0**10, growth_factor=2.0**14, backoff_factor=2.0**-14, growth_interval=2)
skipped = []
for step in range(7):
    with torch.autocast("cpu", torch.float16):
        loss = F.cross_entropy(model(torch.randn(8, 16)), torch.randint(4, (8,)))
    optimizer.zero_grad()
    scaler.scale(loss).backward()
    scaler.unscale_(optimizer)
    nn.utils.clip_grad_norm_(model.parameters(), 1.0)
    scale = scaler.get_scale()
    scaler.step(optimizer)
    scaler.update()
    if scaler.get_scale() < scale:
        skipped.append(step)
assert skipped == [2, 5], skipped
print_digest(loss, model)
