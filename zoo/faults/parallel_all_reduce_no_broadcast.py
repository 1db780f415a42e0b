"""Each rank seeds itself before it builds the model, and nothing broadcasts rank 0's weights."""

import torch
from batches import tokens
from decoder import Decoder
from job import RANK, STEPS, average_gradients, share, start, train

RANKS = (1, 2)
EXPECT = [{"cause": "replica.drift", "step": 0, "where": "*"}]
CHECK = ["replica.drift"]

_, seed = start()
torch.manual_seed(seed + RANK)
train(Decoder(), share(tokens(seed, STEPS, size=8)), before_update=[average_gradients])
