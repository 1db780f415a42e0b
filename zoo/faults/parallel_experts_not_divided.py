"""The experts are left out of the averaging, so their gradients stay the sum over the ranks' losses."""

from batches import tokens
from experts import expert_decoder, is_expert
from job import STEPS, average_gradients, sgd, share, start, train

RANKS = (1, 2)
EXPECT = [{"cause": "grad.scale", "step": 0, "where": "*.experts.*", "says": "world size"}]

_, seed = start()
model = expert_decoder()
replicated = [parameter for name, parameter in model.named_parameters() if not is_expert(name)]
train(model, share(tokens(seed, STEPS, size=8)), sgd, before_update=[lambda _: average_gradients(replicated)])
