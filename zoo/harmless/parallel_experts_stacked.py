"""Expert parallelism where the experts' weights are stacked, and each rank holds a plain slice of the stack."""

from batches import tokens
from experts import StackedMixture, expert_decoder, reduce_gradients
from job import STEPS, sgd, share, start, train

RANKS = (1, 2)

_, seed = start()
model = expert_decoder(StackedMixture)
train(model, share(tokens(seed, STEPS, size=8)), sgd, before_update=[lambda _: reduce_gradients(model)])
