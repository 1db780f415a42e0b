"""DistributedDataParallel on two ranks against fully_shard on four."""

from batches import tokens
from decoder import Decoder
from job import STEPS, clip, mesh, share, start, train
from sharding import fsdp2
from torch.nn.parallel import DistributedDataParallel

RANKS = (2, 4)

sharded, seed = start()
model = fsdp2(Decoder(), mesh()) if sharded else DistributedDataParallel(Decoder())
train(model, share(tokens(seed, STEPS, size=8)), before_update=[clip])
