"""One backward pass and no update. The loss is divided, though fully_shard already averages its gradients."""

from batches import tokens
from decoder import Decoder
from job import WORLD, finish, mesh, share, start
from loops import cross_entropy
from sharding import fsdp2

RANKS = (1, 2)
EXPECT = [{"cause": "grad.scale", "step": 0, "where": "*", "says": "world size"}]

parallel, seed = start()
model = fsdp2(Decoder(), mesh()) if parallel else Decoder()
((inputs, targets),) = share(tokens(seed, 1, size=8))
(cross_entropy(model(inputs), targets) / WORLD).backward()
finish(model)
