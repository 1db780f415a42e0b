"""The plan leaves out the norms, so each rank's copy gets the gradient of its own positions only."""

from batches import tokens
from decoder import Decoder
from job import STEPS, mesh, start, train
from sharding import SplitAttention, sequence_parallel

RANKS = (1, 2)
EXPECT = [{"cause": "grad.unsynced", "step": 0, "where": "*norm*"}]
CHECK = ["grad.unsynced"]

faulty, seed = start()
model = Decoder(SplitAttention)
if faulty:
    sequence_parallel(model, mesh(), norms=False)
train(model, tokens(seed, STEPS))
