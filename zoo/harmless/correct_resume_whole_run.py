"""A conv net and its optimizer are rebuilt from a checkpoint halfway, and all steps are compared."""

import torch
from batches import images
from loops import saved_and_loaded, train
from models import ConvNet
from variant import start

changed, seed = start()


def build():
    model = ConvNet()
    return model, torch.optim.SGD(model.parameters(), lr=0.05, momentum=0.9)


data = images(seed)
model, optimizer = build()
train(model, data[:3], optimizer)
if changed:
    weights, state = saved_and_loaded((model.state_dict(), optimizer.state_dict()))
    model, optimizer = build()
    model.load_state_dict(weights)
    optimizer.load_state_dict(state)
train(model, data[3:], optimizer)
