"""Two stages, each under DistributedDataParallel on two ranks."""

from batches import tokens
from decoder import Decoder
from job import STEPS, mesh, share, start, train
from stages import Stage, train_stages
from torch.distributed.pipelining import ScheduleGPipe
from torch.nn.parallel import DistributedDataParallel

RANKS = (1, 4)

parallel, seed = start()
model, batches = Decoder(), tokens(seed, STEPS, size=16)
if parallel:
    grid = mesh(stage=2, data=2)
    stage = DistributedDataParallel(Stage(model, grid.get_local_rank("stage"), 2), process_group=grid.get_group("data"))
    # The shapes are given, since the pass that would infer them leaves DDP's reducer unusable.
    train_stages(ScheduleGPipe, [stage], share(batches, grid["data"]), group=grid.get_group("stage"), samples=2)
else:
    train(model, batches)
