"""The sampler splits the batch over all ranks, so two ranks that share each layer have other samples."""

from batches import tokens
from decoder import Decoder
from job import STEPS, mesh, share, start, train
from sharding import SplitAttention, fsdp2, tensor_parallel

RANKS = (1, 4)
EXPECT = [{"cause": "data.values", "step": 0, "says": "share a layer"}]

faulty, seed = start()
model = Decoder(SplitAttention)
if faulty:
    grid = mesh(data=2, tensor=2)
    fsdp2(tensor_parallel(model, grid["tensor"]), grid["data"])
train(model, share(tokens(seed, STEPS, size=8)))
