"""A pipeline by hand, whose first stage zeroes its gradients before each micro-batch's backward pass."""

from batches import tokens
from decoder import Decoder
from job import RANK, STEPS, start, train
from relay import FIRST, backward, train_relay
from stages import Stage

RANKS = (1, 2)
EXPECT = [{"cause": "grad.lost", "step": 0, "where": ["embed.*", "position.*", "blocks.0.*"], "ranks": [0]}]

faulty, seed = start()
stage, batches = Stage(Decoder(), RANK), tokens(seed, STEPS, size=8)


def zero_and_backward(x, y):
    if FIRST:
        stage.zero_grad()
    backward(x, y)


if faulty:
    train_relay(stage, batches, backward=zero_and_backward)
else:
    train(stage, batches)
