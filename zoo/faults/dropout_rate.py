"""Dropout is given the probability of keeping a value instead of that of dropping it."""

from batches import vectors
from loops import train
from models import MLP
from variant import start

EXPECT = [{"cause": "model.forward", "step": 0, "where": "drop"}]

faulty, seed = start()
keep = 0.8
model = MLP(dropout=keep if faulty else 1 - keep)
train(model, vectors(seed))
