"""The same bfloat16 policy on two ranks and on four."""

import torch
from batches import tokens
from decoder import Decoder
from job import STEPS, mesh, share, start, train
from loops import cross_entropy
from sharding import fsdp2
from torch.distributed.fsdp import MixedPrecisionPolicy

RANKS = (2, 4)

_, seed = start()
model = fsdp2(Decoder(), mesh(), mp_policy=MixedPrecisionPolicy(torch.bfloat16, torch.float32))
train(
    model, share(tokens(seed, STEPS, size=8)), criterion=lambda logits, targets: cross_entropy(logits.float(), targets)
)
