"""Two halves of the batch by two halves of the sequence, with fully_shard over all four ranks."""

from batches import tokens
from context import ContextDecoder
from decoder import Decoder
from job import STEPS, clip, mesh, share, start, train
from sharding import fsdp2

RANKS = (1, 4)

parallel, seed = start()
batches = tokens(seed, STEPS, size=8)
if parallel:
    grid = mesh(data=2, context=2)
    model = fsdp2(ContextDecoder(grid.get_group("context")), mesh())
    batches = share(share(batches, grid["data"]), grid["context"], dim=1)
else:
    model = Decoder()
train(model, batches, before_update=[clip])
