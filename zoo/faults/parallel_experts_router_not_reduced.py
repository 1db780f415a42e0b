"""All of the mixture is taken for experts, so the replicated router's gradient is divided but not reduced."""

from batches import tokens
from experts import expert_decoder
from job import STEPS, WORLD, average_gradients, share, start, train

RANKS = (1, 2)
EXPECT = [{"cause": "grad.unsynced", "step": 0, "where": "*.router.weight"}]
CHECK = ["grad.unsynced"]

_, seed = start()
model = expert_decoder()


def reduce_all_but_mixtures(_):
    for name, parameter in model.named_parameters():
        if ".mlp." in name:
            parameter.grad /= WORLD
        else:
            average_gradients([parameter])


train(model, share(tokens(seed, STEPS, size=8)), before_update=[reduce_all_but_mixtures])
