"""fully_shard leaves the norms replicated, and their gradients are averaged by hand."""

from batches import tokens
from decoder import Decoder
from job import STEPS, average_gradients, clip, mesh, share, start, train
from sharding import fsdp2

RANKS = (1, 2)

parallel, seed = start()
model = Decoder()
norms = [parameter for name, parameter in model.named_parameters() if "norm" in name]
if parallel:
    fsdp2(model, mesh(), ignored_params=set(norms))
train(model, share(tokens(seed, STEPS, size=8)), before_update=[lambda _: average_gradients(norms), clip])
