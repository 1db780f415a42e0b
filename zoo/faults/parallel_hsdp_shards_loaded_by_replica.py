"""A rank loads the shard with its replica's number, not its own. That is right on ranks 0 and 3."""

import copy

from batches import tokens
from decoder import Decoder
from job import STEPS, local, mesh, share, start, train
from sharding import fsdp2

RANKS = (1, 4)
EXPECT = [{"cause": ["init.weights", "replica.drift"], "step": 0, "where": "*"}]
CHECK = ["replica.drift"]

faulty, seed = start()
model = Decoder()
if faulty:
    saved = copy.deepcopy(model.state_dict())
    grid = mesh(replica=2, shard=2)
    for name, parameter in fsdp2(model, grid).named_parameters():
        local(parameter.detach()).copy_(saved[name].chunk(2)[grid.get_local_rank("replica")])
train(model, share(tokens(seed, STEPS, size=8)))
