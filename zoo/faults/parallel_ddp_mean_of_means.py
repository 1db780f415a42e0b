"""Each rank takes the mean over its own tokens, although the ranks hold different numbers of them."""

from batches import tokens
from decoder import Decoder
from job import STEPS, share, start, train
from torch.nn.parallel import DistributedDataParallel

RANKS = (1, 2)
EXPECT = [{"cause": "loss.value", "step": 0}]

faulty, seed = start()
model = DistributedDataParallel(Decoder()) if faulty else Decoder()
batches = tokens(seed, STEPS, size=8)
for _, targets in batches:
    targets[:4, 4:] = -100
train(model, share(batches))
