"""The sharded job is the reference, and one process is compared with it."""

from batches import tokens
from decoder import Decoder
from job import STEPS, mesh, share, start, train
from sharding import fsdp2

RANKS = (2, 1)

single, seed = start()
model = Decoder() if single else fsdp2(Decoder(), mesh())
train(model, share(tokens(seed, STEPS, size=8)))
