"""A skip connection is detached, so earlier layers get their gradient through the branch alone."""

import torch
from batches import images
from loops import train
from models import ConvNet, Residual
from variant import start

EXPECT = [{"cause": "model.backward", "step": 0, "where": "block"}]

faulty, seed = start()


class Skip(Residual):
    def forward(self, x):
        return self.relu((x.detach() if faulty else x) + self.branch(x))


model = ConvNet(Skip)
train(model, images(seed), torch.optim.SGD(model.parameters(), lr=0.05))
