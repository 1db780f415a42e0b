"""Label smoothing is left out."""

from functools import partial

from batches import tokens
from decoder import Decoder
from loops import cross_entropy, train
from variant import start

EXPECT = [{"cause": "loss.value", "step": 0}]

faulty, seed = start()
criterion = partial(cross_entropy, label_smoothing=0.0 if faulty else 0.1)
train(Decoder(), tokens(seed), criterion=criterion)
