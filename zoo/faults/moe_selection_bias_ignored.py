"""Experts are chosen without the load-balancing bias."""

import torch
from batches import tokens
from decoder import Decoder, Mixture
from loops import train
from variant import start

EXPECT = [{"cause": "model.routing", "step": 0, "where": "blocks.0.mlp*"}]

faulty, seed = start()


class Biased(Mixture):
    def __init__(self):
        super().__init__()
        self.register_buffer("selection_bias", torch.tensor([0.1, -0.1, 0.05, -0.05]))

    def route(self, probabilities):
        chosen = (probabilities if faulty else probabilities + self.selection_bias).topk(2).indices
        return probabilities.gather(1, chosen), chosen


train(Decoder(mlp=Biased), tokens(seed))
