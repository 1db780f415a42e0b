"""Predictions of shape (n, 1) are subtracted from targets of shape (n,), which gives an n x n matrix."""

from batches import FEATURES, vectors
from loops import train
from torch import nn
from variant import start

EXPECT = [{"cause": "loss.value", "step": 0}]

faulty, seed = start()


def criterion(predictions, targets):
    return ((predictions if faulty else predictions.squeeze(1)) - targets).square().mean()


model = nn.Sequential(nn.Linear(FEATURES, 32), nn.Tanh(), nn.Linear(32, 1))
train(model, [(inputs, inputs.sum(1)) for inputs, _ in vectors(seed)], criterion=criterion)
