"""The first and the last stage each hold a copy of the tied embedding, and nothing sums their gradients."""

from batches import tokens
from job import RANK, STEPS, start, train
from stages import Stage, tied_decoder, train_stages
from torch.distributed.pipelining import Schedule1F1B

RANKS = (1, 2)
EXPECT = [{"cause": ["grad.unsynced", "model.structure"], "step": 0, "where": ["embed*", "head*"]}]

faulty, seed = start()
model, batches = tied_decoder(), tokens(seed, STEPS, size=8)
if faulty:
    train_stages(Schedule1F1B, [Stage(model, RANK)], batches)
else:
    train(model, batches)
