"""An interleaved pipeline gives each rank consecutive blocks, though its stages alternate between the ranks.

The blocks then run in the order 0, 2, 1, 3, which is another model.

Attributed to TTrace's bugs (Jiang et al., arXiv 2506.09280) by a model's recollection of the paper, with a mechanism
of its own; see docs/published.md.
"""

from batches import tokens
from job import RANK, STEPS, WORLD, sgd, start, train
from stages import Stage, deep_decoder, train_stages
from torch import nn
from torch.distributed.pipelining import ScheduleInterleaved1F1B

RANKS = (1, 2)
EXPECT = [{"cause": ["model.structure", "model.forward"], "step": 0, "where": ["", "blocks.1*", "blocks.2*"]}]
CHUNKS = 2


def stage(chunk):
    part = Stage(model, chunk * WORLD + RANK, CHUNKS * WORLD)
    offset = RANK * CHUNKS + chunk
    part.blocks = nn.ModuleDict({"0": model.blocks[offset]})
    return part


faulty, seed = start()
model, batches = deep_decoder(), tokens(seed, STEPS, size=8)
if faulty:
    train_stages(ScheduleInterleaved1F1B, [stage(chunk) for chunk in range(CHUNKS)], batches, sgd)
else:
    train(model, batches, sgd)
