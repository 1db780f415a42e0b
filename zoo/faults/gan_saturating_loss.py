"""The generator minimizes log(1 - D) instead of maximizing log(D)."""

import torch.nn.functional as F
from batches import vectors
from loops import non_saturating_loss, train_gan
from models import Critic, Generator
from variant import start

EXPECT = [{"cause": "loss.value", "step": 1}]

faulty, seed = start()


def saturating_loss(scores):
    return -F.softplus(scores).mean()


train_gan(Generator(), Critic(), vectors(seed, steps=3), saturating_loss if faulty else non_saturating_loss)
