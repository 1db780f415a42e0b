"""fully_shard on two ranks, with clipping by the global norm."""

from functools import partial

from batches import tokens
from decoder import Decoder
from job import MAX_NORM, STEPS, mesh, share, start, train
from sharding import fsdp2
from torch import nn

RANKS = (1, 2)

parallel, seed = start()
model = fsdp2(Decoder(), mesh()) if parallel else Decoder()
train(model, share(tokens(seed, STEPS, size=8)), before_update=[partial(nn.utils.clip_grad_norm_, max_norm=MAX_NORM)])
