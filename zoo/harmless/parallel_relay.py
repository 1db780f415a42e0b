"""A pipeline by hand, with send and recv."""

from batches import tokens
from decoder import Decoder
from job import RANK, STEPS, start, train
from relay import train_relay
from stages import Stage

RANKS = (1, 2)

parallel, seed = start()
model, batches = Decoder(), tokens(seed, STEPS, size=8)
if parallel:
    train_relay(Stage(model, RANK), batches)
else:
    train(model, batches)
