"""fully_shard is given only the mesh's shard dimension, so the two replicas never meet."""

from batches import tokens
from decoder import Decoder
from job import STEPS, mesh, share, start, train
from sharding import fsdp2

RANKS = (1, 4)
EXPECT = [{"cause": "grad.unsynced", "step": 0, "where": "*"}]
CHECK = ["grad.unsynced"]

faulty, seed = start()
model = fsdp2(Decoder(), mesh(replica=2, shard=2)["shard"]) if faulty else Decoder()
train(model, share(tokens(seed, STEPS, size=8)))
