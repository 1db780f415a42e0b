"""The loader has no DistributedSampler, so both ranks read the same samples and a step covers half the batch."""

from batches import as_dataset, tokens
from decoder import Decoder
from job import STEPS, WORLD, start, train
from torch.nn.parallel import DistributedDataParallel
from torch.utils.data import DataLoader

RANKS = (1, 2)
EXPECT = [{"cause": "data.duplicate", "step": 0}]
CHECK = ["data.duplicate"]

faulty, seed = start()
model = DistributedDataParallel(Decoder()) if faulty else Decoder()
loader = DataLoader(as_dataset(tokens(seed, STEPS, size=8)), batch_size=8 // WORLD)
train(model, list(loader)[:STEPS])
