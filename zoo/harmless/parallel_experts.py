"""Each rank holds two of the four experts and numbers them from 0. Tokens reach them by all-to-all."""

from batches import tokens
from decoder import Decoder, Mixture
from experts import expert_decoder, reduce_gradients
from job import STEPS, share, start, train

RANKS = (1, 2)

parallel, seed = start()
model = expert_decoder() if parallel else Decoder(mlp=Mixture)
train(model, share(tokens(seed, STEPS, size=8)), before_update=[lambda _: reduce_gradients(model)])
