"""The norms' gradients are averaged over the ranks, although each holds a part of one sum."""

from batches import tokens
from decoder import Decoder
from job import STEPS, average_gradients, mesh, sgd, start, train
from sharding import SplitAttention, sequence_parallel

RANKS = (1, 2)
EXPECT = [{"cause": "grad.scale", "step": 0, "where": "*norm*", "says": "world size"}]

faulty, seed = start()
model = Decoder(SplitAttention)
if faulty:
    sequence_parallel(model, mesh(), norms=False)
norms = [parameter for name, parameter in model.named_parameters() if "norm" in name]
train(model, tokens(seed, STEPS), sgd, before_update=[lambda _: average_gradients(norms)])
