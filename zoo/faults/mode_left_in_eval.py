"""model.train() isn't called again after validation, so dropout stays off."""

import torch
from batches import vectors
from loops import cross_entropy, train
from models import MLP
from variant import start

EXPECT = [{"cause": "model.mode", "step": 3, "where": "*"}]

faulty, seed = start()
model = MLP(dropout=0.3)
optimizer = torch.optim.Adam(model.parameters(), lr=1e-2)
data = vectors(seed, steps=3)
for _ in range(2):
    if not faulty:
        model.train()
    train(model, data, optimizer)
    model.eval()
    with torch.no_grad():
        print(cross_entropy(model(data[0][0]), data[0][1]))
