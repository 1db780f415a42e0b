"""The loop still divides gradients by the number of ranks, although fully_shard has averaged them."""

from batches import tokens
from decoder import Decoder
from job import STEPS, WORLD, mesh, sgd, share, start, train
from sharding import fsdp2

RANKS = (1, 4)
EXPECT = [{"cause": "grad.scale", "step": 0, "where": "*", "says": "world size"}]


def divide(parameters):
    for parameter in parameters:
        parameter.grad /= WORLD


faulty, seed = start()
model = fsdp2(Decoder(), mesh()) if faulty else Decoder()
train(model, share(tokens(seed, STEPS, size=8)), sgd, before_update=[divide])
