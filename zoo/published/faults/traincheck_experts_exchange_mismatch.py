"""Each rank sizes a mixture's all-to-all by its own tokens, so ranks whose samples have other lengths disagree on it.

Over NCCL the job hangs, and gloo aborts it. a agrees on the largest capacity first.

One of TrainCheck's silent errors (Jiang et al., OSDI 2025, arXiv 2506.14813).
https://github.com/microsoft/DeepSpeed/issues/5794
"""

import torch
import torch.distributed as dist
import torch.nn.functional as F
from batches import tokens
from decoder import WIDTH, Decoder, FeedForward
from job import RANK, STEPS, WORLD, average_gradients, share, start, train
from torch import nn

RANKS = (2, 2)
EXPECT = [{"cause": "hang.collective", "step": 1, "where": "blocks.0.mlp", "says": "all_to_all"}]
CHECK = ["hang.collective"]
CRASHES = True


class AllToAll(torch.autograd.Function):
    @staticmethod
    def forward(context, slots):
        arrived = torch.empty_like(slots)
        dist.all_to_all_single(arrived, slots)
        return arrived

    @staticmethod
    def backward(context, gradient):
        return AllToAll.apply(gradient.contiguous())


class Experts(nn.Module):
    """One expert on each rank. It has a fixed number of slots for each rank's tokens, and drops the rest."""

    def __init__(self):
        super().__init__()
        self.router = nn.Linear(WIDTH, WORLD, bias=False)
        self.expert = [FeedForward() for _ in range(WORLD)][RANK]

    def forward(self, x):
        rows = x.flatten(0, 1)
        capacity = torch.tensor(len(rows) // WORLD)
        if not faulty:
            dist.all_reduce(capacity, dist.ReduceOp.MAX)
        gates, chosen = self.router(rows).softmax(-1).max(-1)
        routed = F.one_hot(chosen, WORLD)
        places = routed.cumsum(0) * routed - 1
        dispatch = (places[..., None] == torch.arange(int(capacity))).float()  # token, expert, slot
        slots = torch.einsum("tes,tw->esw", dispatch, rows).contiguous()
        results = AllToAll.apply(self.expert(AllToAll.apply(slots)))
        return (gates[:, None] * torch.einsum("tes,esw->tw", dispatch, results)).view_as(x)


def reduce_gradients(_):
    average_gradients(parameter for name, parameter in model.named_parameters() if ".expert." not in name)


faulty, seed = start()
batches = share(tokens(seed, STEPS))
if RANK == 1:
    batches[1] = tuple(tensor[:, :12].contiguous() for tensor in batches[1])
model = Decoder(mlp=Experts)
train(model, batches, before_update=[reduce_gradients])
