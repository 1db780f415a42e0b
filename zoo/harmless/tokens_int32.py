"""Tokens come as 32-bit integers instead of 64-bit ones."""

from batches import tokens
from loops import train
from models import Recurrent
from torch import nn
from variant import start

changed, seed = start()
data = [(text.int() if changed else text, targets) for text, targets in tokens(seed)]
train(Recurrent(nn.GRU), data)
