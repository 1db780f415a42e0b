"""The router, which the reference keeps in fp32, runs under autocast with everything else."""

import torch
from batches import tokens
from decoder import WIDTH, Decoder, Mixture
from loops import train
from torch import nn
from variant import start

EXPECT = [{"cause": "precision.dtype", "step": 0, "where": "blocks.0.mlp.router"}]

faulty, seed = start()


class Router(nn.Linear):
    def forward(self, x):
        with torch.autocast("cpu", torch.bfloat16, enabled=faulty):
            return super().forward(x)


model = Decoder(mlp=Mixture)
for block in model.blocks:
    block.mlp.router = Router(WIDTH, 4, bias=False)
train(model, tokens(seed), autocast=torch.bfloat16)
