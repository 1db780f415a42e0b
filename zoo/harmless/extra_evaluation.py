"""One run evaluates before training and after every other step, and does it right."""

import torch
import torch.nn.functional as F
from batches import images
from loops import train
from models import ConvNet
from variant import start

changed, seed = start()
model = ConvNet()
optimizer = torch.optim.SGD(model.parameters(), lr=0.05, momentum=0.9)
[(held_out, labels)] = images(seed + 1, steps=1, size=12)
for step, batch in enumerate(images(seed)):
    if changed and step % 2 == 0:
        model.eval()
        with torch.no_grad():
            print(F.cross_entropy(model(held_out), labels))
        model.train()
    train(model, [batch], optimizer)
