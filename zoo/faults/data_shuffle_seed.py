"""The loader shuffles with another seed."""

import torch
from batches import as_dataset, images
from loops import train
from models import ConvNet
from torch.utils.data import DataLoader
from variant import start

EXPECT = [{"cause": "data.order", "step": 0}]

faulty, seed = start()
generator = torch.Generator().manual_seed(seed + 1 if faulty else seed)
loader = DataLoader(as_dataset(images(seed)), batch_size=8, shuffle=True, generator=generator)
model = ConvNet()
train(model, loader, torch.optim.SGD(model.parameters(), lr=0.05, momentum=0.9))
