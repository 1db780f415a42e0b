"""DTensor tensor parallelism on four ranks, a head for each, under bfloat16 autocast."""

import torch
from batches import tokens
from decoder import Decoder
from job import STEPS, mesh, sgd, start, train
from sharding import SplitAttention, tensor_parallel

RANKS = (1, 4)

parallel, seed = start()
model = Decoder(SplitAttention)
if parallel:
    tensor_parallel(model, mesh())
train(model, tokens(seed, STEPS), sgd, autocast=torch.bfloat16)
