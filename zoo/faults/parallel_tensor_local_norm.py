"""To mix DTensors with plain tensors, clipping takes each DTensor's local part, and so a norm of this rank only."""

from batches import tokens
from decoder import Decoder
from job import MAX_NORM, STEPS, local, mesh, sgd, start, train
from sharding import SplitAttention, tensor_parallel
from torch import nn

RANKS = (1, 2)
EXPECT = [{"cause": "grad.clip", "step": 0}]


def clip_local(parameters):
    gradients = [local(parameter.grad) for parameter in parameters]
    scale = (MAX_NORM / (nn.utils.get_total_norm(gradients) + 1e-6)).clamp(max=1.0)
    for gradient in gradients:
        gradient.mul_(scale)


faulty, seed = start()
model = Decoder(SplitAttention)
if faulty:
    tensor_parallel(model, mesh())
train(model, tokens(seed, STEPS), sgd, before_update=[clip_local])
