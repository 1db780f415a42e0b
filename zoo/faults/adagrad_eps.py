"""Adagrad's epsilon is copied from another framework's default."""

import torch
from batches import tokens
from loops import train
from models import Recurrent
from variant import start

EXPECT = [{"cause": "optim.eps", "step": 0, "where": "*"}]

faulty, seed = start()
model = Recurrent()
train(model, tokens(seed), torch.optim.Adagrad(model.parameters(), lr=0.05, eps=1e-7 if faulty else 1e-10))
