"""LoRA on a frozen MLP: b initialises the up matrix like the down matrix, where a leaves it at zero.

https://github.com/hao-ai-lab/FastVideo/pull/781
"""

import torch
import torch.nn.functional as F
from torch import nn
from variant import start

EXPECT = [{"cause": "init.weights", "step": 0, "where": "*.lora_up"}]

b, seed = start()
data = torch.utils.data.TensorDataset(torch.randn(48, 20), torch.randint(5, (48,)))


class LoRA(nn.Module):
    def __init__(self, base, rank=4, alpha=8):
        super().__init__()
        self.base, self.scale = base.requires_grad_(False), alpha / rank
        self.lora_down = nn.Parameter(torch.empty(rank, base.in_features))
        self.lora_up = nn.Parameter(torch.zeros(base.out_features, rank))
        nn.init.kaiming_uniform_(self.lora_down, a=5**0.5)
        if b:
            nn.init.kaiming_uniform_(self.lora_up, a=5**0.5)

    def forward(self, x):
        return self.base(x) + self.scale * (x @ self.lora_down.T @ self.lora_up.T)


model = nn.Sequential(nn.Linear(20, 32), nn.GELU(), nn.Linear(32, 32), nn.GELU(), nn.Linear(32, 5))
model.requires_grad_(False)
model[2] = LoRA(model[2])
optimizer = torch.optim.AdamW([p for p in model.parameters() if p.requires_grad], lr=2e-3)
for x, y in torch.utils.data.DataLoader(data, batch_size=8):
    with torch.autocast("cpu", torch.bfloat16):
        loss = F.cross_entropy(model(x), y)
    loss.backward()
    optimizer.step()
    optimizer.zero_grad()
    print(loss.item())
