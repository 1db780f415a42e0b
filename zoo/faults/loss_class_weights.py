"""A weighted loss is divided by the batch size instead of by the sum of the weights."""

import torch
import torch.nn.functional as F
from batches import vectors
from loops import train
from models import MLP
from variant import start

EXPECT = [{"cause": "loss.value", "step": 0}]

faulty, seed = start()
weights = torch.tensor([1.5, 2.0, 3.0, 5.0])


def criterion(logits, labels):
    losses = F.cross_entropy(logits, labels, weights, reduction="none")
    return losses.mean() if faulty else losses.sum() / weights[labels].sum()


train(MLP(), vectors(seed), criterion=criterion)
