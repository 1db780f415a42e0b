"""One layer's shards are loaded in the reverse order of the ranks."""

from batches import tokens
from decoder import Decoder
from job import RANK, STEPS, WORLD, local, mesh, start, train
from sharding import SplitAttention, tensor_parallel

RANKS = (1, 2)
EXPECT = [{"cause": "init.weights", "step": 0, "where": "blocks.1.mlp.down.weight"}]

faulty, seed = start()
model = Decoder(SplitAttention)
if faulty:
    saved = model.blocks[1].mlp.down.weight.detach().clone().chunk(WORLD, 1)
    tensor_parallel(model, mesh())
    local(model.blocks[1].mlp.down.weight.detach()).copy_(saved[WORLD - 1 - RANK])
train(model, tokens(seed, STEPS))
