"""Each stage's gradients are summed over its two replicas, and divided by all four ranks."""

from batches import tokens
from decoder import Decoder
from job import STEPS, WORLD, mesh, sgd, share, start, sum_gradients, train
from stages import Stage, train_stages
from torch.distributed.pipelining import Schedule1F1B

RANKS = (1, 4)
EXPECT = [{"cause": "grad.scale", "step": 0, "where": "*"}]

faulty, seed = start()
model, batches = Decoder(), tokens(seed, STEPS, size=16)


def average(parameters):
    sum_gradients(parameters, grid.get_group("data"))
    for parameter in parameters:
        parameter.grad /= WORLD


if faulty:
    grid = mesh(stage=2, data=2)
    stage, batches = Stage(model, grid.get_local_rank("stage"), 2), share(batches, grid["data"])
    train_stages(Schedule1F1B, [stage], batches, sgd, group=grid.get_group("stage"), before_update=[average])
else:
    train(model, batches, sgd)
