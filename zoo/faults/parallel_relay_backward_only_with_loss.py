"""A pipeline by hand, where only the rank that has a loss calls backward."""

from batches import tokens
from decoder import Decoder
from job import RANK, STEPS, start, train
from relay import LAST, train_relay
from stages import Stage

RANKS = (1, 2)
EXPECT = [{"cause": "grad.missing", "step": 0, "where": ["embed.*", "position.*", "blocks.0.*"], "ranks": [0]}]


def backward_from_loss(_, y):
    if LAST:
        y.backward()


faulty, seed = start()
model, batches = Decoder(), tokens(seed, STEPS, size=8)
if faulty:
    train_relay(Stage(model, RANK), batches, backward=backward_from_loss)
else:
    train(model, batches)
