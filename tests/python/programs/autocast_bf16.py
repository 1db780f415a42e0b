"""PyTorch's own encoder layer under bf16 autocast."""

import torch
import torch.nn.functional as F
from digest import print_digest
from torch import nn

torch.manual_seed(0)
model = nn.Sequential(nn.Embedding(50, 32), nn.TransformerEncoderLayer(32, 4, 48, batch_first=True), nn.Linear(32, 50))
optimizer = torch.optim.AdamW(model.parameters(), lr=1e-3)
for _ in range(4):
    tokens = torch.randint(50, (4, 10))
    with torch.autocast("cpu", torch.bfloat16):
        loss = F.cross_entropy(model(tokens).flatten(0, 1), tokens.flatten())
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
print_digest(loss, model)
