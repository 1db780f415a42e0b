"""With tensor and context parallelism together, the layer norms' gradients are reduced over the tensor ranks only.

Attributed to TTrace's bugs (Jiang et al., arXiv 2506.09280) by a model's recollection of the paper, with a mechanism
of its own; see docs/published.md.
"""

from batches import tokens
from context import ContextDecoder, GatheringAttention
from decoder import Decoder
from job import STEPS, average_gradients, mesh, share, start, train
from sharding import SplitAttention, tensor_parallel

RANKS = (1, 4)
EXPECT = [{"cause": "grad.unsynced", "step": 0, "where": "*norm*"}]
CHECK = ["grad.unsynced"]


class SplitGatheringAttention(SplitAttention, GatheringAttention):
    def __init__(self, group):
        super().__init__()
        self.group = group


def reduce_gradients(_):
    for name, parameter in model.named_parameters():
        average_gradients([parameter], grid.get_group("tensor" if "norm" in name else "context"))


faulty, seed = start()
if faulty:
    grid = mesh(context=2, tensor=2)
    model = tensor_parallel(ContextDecoder(grid.get_group("context"), SplitGatheringAttention), grid["tensor"])
    train(model, share(tokens(seed, STEPS), grid["context"], dim=1), before_update=[reduce_gradients])
else:
    train(Decoder(SplitAttention), tokens(seed, STEPS))
