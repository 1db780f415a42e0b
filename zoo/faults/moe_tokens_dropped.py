"""Each expert's capacity is computed as if a token went to one expert, so many choices are dropped."""

import torch
import torch.nn.functional as F
from batches import tokens
from decoder import Decoder, Mixture
from loops import train
from variant import start

EXPECT = [{"cause": "model.routing", "step": 0, "where": "blocks.0.mlp*"}]

faulty, seed = start()


class Limited(Mixture):
    def dispatch(self, rows, gates, chosen):
        capacity = int(1.25 * len(rows) * (1 if faulty else 2) / len(self.experts))
        place_in_queue = F.one_hot(chosen, 4).sum(1).cumsum(0).gather(1, chosen)
        return super().dispatch(rows, gates, chosen.masked_fill(place_in_queue > capacity, -1))


train(Decoder(mlp=Limited), tokens(seed), autocast=torch.bfloat16)
