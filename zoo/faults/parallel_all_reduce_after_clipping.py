"""Each rank clips its own gradient, and the results are averaged."""

from functools import partial

from batches import tokens
from decoder import Decoder
from job import MAX_NORM, STEPS, average_gradients, sgd, share, start, train
from torch import nn

RANKS = (1, 2)
EXPECT = [{"cause": "grad.clip", "step": 0}]

_, seed = start()
clip_own = partial(nn.utils.clip_grad_norm_, max_norm=MAX_NORM)
train(Decoder(), share(tokens(seed, STEPS, size=8)), sgd, before_update=[clip_own, average_gradients])
