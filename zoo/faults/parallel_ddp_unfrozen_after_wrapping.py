"""The embedding is unfrozen after DistributedDataParallel has listed the parameters that it reduces."""

from batches import tokens
from decoder import Decoder
from job import STEPS, share, start, train
from torch.nn.parallel import DistributedDataParallel

RANKS = (1, 2)
EXPECT = [{"cause": "grad.unsynced", "step": 0, "where": "embed.weight"}]
CHECK = ["grad.unsynced"]

faulty, seed = start()
decoder = Decoder()
decoder.embed.requires_grad_(False)
model = DistributedDataParallel(decoder) if faulty else decoder
decoder.embed.requires_grad_(True)
train(model, share(tokens(seed, STEPS, size=8)))
