"""Three ranks divide no parameter evenly, and the last holds nothing of a matrix with two rows."""

from batches import tokens
from decoder import WIDTH, Decoder, FeedForward
from job import STEPS, clip, mesh, share, start, train
from sharding import fsdp2
from torch import nn

RANKS = (1, 3)

parallel, seed = start()


class Gated(FeedForward):
    def __init__(self):
        super().__init__()
        self.gate = nn.Linear(WIDTH, 2)

    def forward(self, x):
        return super().forward(x) * self.gate(x).softmax(-1)[..., :1]


model = Decoder(mlp=Gated)
if parallel:
    fsdp2(model, mesh(), reshard_after_forward=True)
train(model, share(tokens(seed, STEPS, size=6)), before_update=[clip])
