"""Gradients are averaged over the halves of the batch, and not over the halves of the sequence."""

from batches import tokens
from context import ContextDecoder
from decoder import Decoder
from job import STEPS, mesh, share, start, train
from torch.nn.parallel import DistributedDataParallel

RANKS = (1, 4)
EXPECT = [{"cause": "grad.unsynced", "step": 0, "where": "*"}]
CHECK = ["grad.unsynced"]

faulty, seed = start()
batches = tokens(seed, STEPS, size=8)
if faulty:
    grid = mesh(data=2, context=2)
    model = DistributedDataParallel(ContextDecoder(grid.get_group("context")), process_group=grid.get_group("data"))
    batches = share(share(batches, grid["data"]), grid["context"], dim=1)
else:
    model = Decoder()
train(model, batches)
