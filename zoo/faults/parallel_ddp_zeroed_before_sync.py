"""zero_grad sits between the micro-batches under no_sync and the last one, so only the last counts."""

from batches import micro_batches, tokens
from decoder import Decoder
from job import STEPS, adamw, finish, share, start
from loops import cross_entropy
from torch.nn.parallel import DistributedDataParallel

RANKS = (1, 2)
EXPECT = [{"cause": "grad.lost", "step": 0, "where": "*"}]

faulty, seed = start()
model = DistributedDataParallel(Decoder()) if faulty else Decoder()
optimizer = adamw(model.parameters())
for batch in share(tokens(seed, STEPS, size=8)):
    *early, (text, targets) = micro_batches(*batch, 2 if faulty else 1)
    for early_text, early_targets in early:
        with model.no_sync():
            (cross_entropy(model(early_text), early_targets) / (len(early) + 1)).backward()
    optimizer.zero_grad()
    (cross_entropy(model(text), targets) / (len(early) + 1)).backward()
    optimizer.step()
    optimizer.zero_grad()
finish(model)
