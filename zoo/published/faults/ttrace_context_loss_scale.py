"""Each context rank multiplies the mean loss of its own positions by the number of ranks, once too often.

Attributed to TTrace's bugs (Jiang et al., arXiv 2506.09280) by a model's recollection of the paper, with a mechanism
of its own; see docs/published.md.
"""

from batches import tokens
from context import ContextDecoder
from decoder import Decoder
from job import STEPS, WORLD, average_gradients, share, start, train
from loops import cross_entropy

RANKS = (1, 2)
EXPECT = [{"cause": ["grad.scale", "loss.value"], "step": 0}]


def scaled_loss(logits, targets):
    return cross_entropy(logits, targets) * WORLD


faulty, seed = start()
model = ContextDecoder() if faulty else Decoder()
train(model, share(tokens(seed, STEPS), dim=1), criterion=scaled_loss, before_update=[average_gradients])
