"""Probabilities are passed to a loss that expects logits."""

import torch.nn.functional as F
from batches import images
from loops import train
from models import ConvNet
from variant import start

EXPECT = [{"cause": "loss.value", "step": 0}]

faulty, seed = start()


def criterion(logits, labels):
    return F.cross_entropy(logits.softmax(-1) if faulty else logits, labels)


train(ConvNet(), images(seed), criterion=criterion)
