"""Another seed for the weights, and another shuffle. Unrelated weights must not make other data pass for rounding."""

import torch
from batches import as_dataset, vectors
from loops import train
from models import MLP
from torch.utils.data import DataLoader
from variant import start

EXPECT = [{"cause": "init.weights", "step": 0, "where": "*"}, {"cause": "data.order", "step": 0}]

faulty, seed = start()
torch.manual_seed(seed + faulty)
shuffle = torch.Generator().manual_seed(seed + faulty)
train(MLP(), DataLoader(as_dataset(vectors(seed)), 8, shuffle=True, generator=shuffle))
