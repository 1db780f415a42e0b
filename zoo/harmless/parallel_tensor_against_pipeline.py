"""Tensor parallelism is the reference, and a pipeline is compared with it."""

from batches import tokens
from decoder import Decoder
from job import RANK, STEPS, mesh, start, train
from sharding import SplitAttention, tensor_parallel
from stages import Stage, train_stages
from torch.distributed.pipelining import Schedule1F1B

RANKS = (2, 2)

pipelined, seed = start()
model, batches = Decoder(SplitAttention), tokens(seed, STEPS, size=8)
if pipelined:
    train_stages(Schedule1F1B, [Stage(model, RANK)], batches)
else:
    train(tensor_parallel(model, mesh()), batches)
