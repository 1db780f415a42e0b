"""Experts are dealt to the ranks in turn, but tokens are sent as if each rank held consecutive ones."""

from batches import tokens
from experts import expert_decoder, reduce_gradients
from job import RANK, STEPS, WORLD, share, start, train

RANKS = (1, 2)
EXPECT = [{"cause": ["model.routing", "init.weights"], "step": 0, "where": "blocks.0.mlp*"}]

_, seed = start()
model = expert_decoder(own=slice(RANK, None, WORLD))
train(model, share(tokens(seed, STEPS, size=8)), before_update=[lambda _: reduce_gradients(model)])
