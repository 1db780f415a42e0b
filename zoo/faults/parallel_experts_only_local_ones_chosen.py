"""A mask left from debugging lets each rank's tokens choose only among the experts on that rank."""

import torch
from batches import tokens
from experts import EXPERTS, OWN, SortingMixture, expert_decoder, reduce_gradients
from job import STEPS, share, start, train

RANKS = (1, 2)
EXPECT = [{"cause": "model.routing", "step": 0, "where": "blocks.0.mlp*"}]


class LocalMixture(SortingMixture):
    def route(self, probabilities):
        allowed = torch.zeros(EXPERTS)
        allowed[OWN] = 1.0
        return super().route(probabilities * allowed)


_, seed = start()
model = expert_decoder(LocalMixture)
train(model, share(tokens(seed, STEPS, size=8)), before_update=[lambda _: reduce_gradients(model)])
