"""The two chosen experts' weights aren't rescaled to sum to one."""

from batches import tokens
from decoder import Decoder, Mixture
from loops import train
from variant import start

EXPECT = [{"cause": "model.forward", "step": 0, "where": "blocks.0.mlp"}]

faulty, seed = start()


class TopTwo(Mixture):
    def route(self, probabilities):
        return probabilities.topk(2) if faulty else super().route(probabilities)


train(Decoder(mlp=TopTwo), tokens(seed))
