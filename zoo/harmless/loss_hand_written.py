"""A loss module against the formula for cross-entropy, which calls no loss function."""

from batches import images
from loops import train
from models import ConvNet
from torch import nn
from variant import start

changed, seed = start()


def formula(logits, labels):
    return (logits.logsumexp(-1) - logits.gather(1, labels[:, None]).squeeze(1)).mean()


train(ConvNet(), images(seed), criterion=formula if changed else nn.CrossEntropyLoss())
