"""The data isn't shuffled, and weight decay is left out."""

import torch
from batches import as_dataset, images
from loops import train
from models import ConvNet
from torch.utils.data import DataLoader
from variant import start

EXPECT = [{"cause": "data.order", "step": 0}, {"cause": "optim.weight_decay", "step": 0, "where": "*"}]

faulty, seed = start()
model = ConvNet()
loader = DataLoader(
    as_dataset(images(seed)), batch_size=8, shuffle=not faulty, generator=torch.Generator().manual_seed(seed)
)
train(model, loader, torch.optim.SGD(model.parameters(), lr=0.05, momentum=0.9, weight_decay=0 if faulty else 5e-4))
