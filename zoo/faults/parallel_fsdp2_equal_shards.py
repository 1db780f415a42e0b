"""The head is initialised after sharding by ranks that are seeded alike, so its two halves are equal."""

from batches import tokens
from decoder import Decoder
from job import STEPS, local, mesh, share, start, train
from sharding import fsdp2
from torch import nn

RANKS = (1, 2)
EXPECT = [{"cause": ["rng.shared", "init.weights"], "step": 0, "where": "head*"}]
CHECK = ["rng.shared"]

faulty, seed = start()
model = fsdp2(Decoder(), mesh()) if faulty else Decoder()
nn.init.normal_(local(model.head.weight.detach()), std=0.1)
train(model, share(tokens(seed, STEPS, size=8)))
