"""L-BFGS runs the model many times in each step, on weights that its line search chooses."""

import torch
import torch.nn.functional as F
from batches import vectors
from models import MLP, nudge_by_one_ulp
from variant import start

changed, seed = start()
model = MLP(torch.nn.Tanh)
if changed:
    nudge_by_one_ulp(model, seed)
[(inputs, labels)] = vectors(seed, steps=1, size=64)
optimizer = torch.optim.LBFGS(model.parameters(), max_iter=5, line_search_fn="strong_wolfe")


def closure():
    optimizer.zero_grad()
    loss = F.cross_entropy(model(inputs), labels)
    loss.backward()
    return loss


for _ in range(6):
    optimizer.step(closure)
