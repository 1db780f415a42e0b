"""One call in inference mode, where PyTorch's encoder layer takes a fused path unless it has hooks."""

import torch
from digest import print_digest
from torch import nn

torch.manual_seed(0)
model = nn.Sequential(nn.Embedding(50, 32), nn.TransformerEncoderLayer(32, 4, 48, batch_first=True), nn.Linear(32, 50))
model.eval()
with torch.inference_mode():
    logits = model(torch.randint(50, (4, 10)))
print_digest(logits.double().square().sum(), model)
