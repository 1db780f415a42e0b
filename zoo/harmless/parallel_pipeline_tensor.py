"""Two stages, each split over two ranks by tensor parallelism, with clipping."""

from functools import partial

from batches import tokens
from decoder import Decoder
from job import STEPS, clip, mesh, start, train
from sharding import SplitAttention, tensor_parallel
from stages import Stage, train_stages
from torch.distributed.pipelining import Schedule1F1B

RANKS = (1, 4)

parallel, seed = start()
model, batches = Decoder(SplitAttention), tokens(seed, STEPS, size=8)
if parallel:
    grid = mesh(stage=2, tensor=2)
    stages = grid.get_group("stage")
    stage = tensor_parallel(Stage(model, grid.get_local_rank("stage"), 2), grid["tensor"])
    train_stages(Schedule1F1B, [stage], batches, group=stages, before_update=[partial(clip, stages=stages)])
else:
    train(model, batches, before_update=[clip])
