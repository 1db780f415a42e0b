"""Two stages under 1F1B and bfloat16 autocast."""

import torch
from batches import tokens
from decoder import Decoder
from job import RANK, STEPS, start, train
from loops import cross_entropy
from stages import Stage, train_stages
from torch.distributed.pipelining import Schedule1F1B

RANKS = (1, 2)

parallel, seed = start()
model, batches = Decoder(), tokens(seed, STEPS, size=8)


class AutocastStage(Stage):
    @torch.autocast("cpu", torch.bfloat16)
    def forward(self, x):
        return super().forward(x)


if parallel:
    criterion = torch.autocast("cpu", torch.bfloat16)(cross_entropy)
    train_stages(Schedule1F1B, [AutocastStage(model, RANK)], batches, criterion=criterion)
else:
    train(model, batches, autocast=torch.bfloat16)
