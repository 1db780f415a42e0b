"""One layer uses GELU's tanh approximation: a fault that the loss hardly shows."""

from _transformer import Transformer, is_new_run, train
from torch import nn

model = Transformer()
if is_new_run():
    model.layers[1].activation = nn.GELU(approximate="tanh")
train(model)
