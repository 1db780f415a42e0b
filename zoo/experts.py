"""Expert parallelism written by hand: each rank has its own samples and some experts, and tokens travel between."""

import torch
import torch.distributed as dist
import torch.nn.functional as F
from decoder import WIDTH, Decoder, Mixture
from job import RANK, WORLD, average_gradients
from torch import nn

EXPERTS = 4
OWN = slice(RANK * EXPERTS // WORLD, (RANK + 1) * EXPERTS // WORLD)


def all_to_all(rows, sent, received):
    arrived = rows.new_empty(sum(received), *rows.shape[1:])
    dist.all_to_all_single(arrived, rows.contiguous(), received, sent)
    return arrived


class AllToAll(torch.autograd.Function):
    @staticmethod
    def forward(context, rows, sent, received):
        context.counts = received, sent
        return all_to_all(rows, sent, received)

    @staticmethod
    def backward(context, gradient):
        return all_to_all(gradient, *context.counts), None, None


class StackedExperts(nn.Module):
    """The first axis of each weight counts the experts."""

    def __init__(self):
        super().__init__()
        self.up = nn.Parameter(torch.randn(EXPERTS, WIDTH, 2 * WIDTH) / WIDTH)
        self.down = nn.Parameter(torch.randn(EXPERTS, 2 * WIDTH, WIDTH) / WIDTH)

    def forward(self, rows, counts):
        parts = zip(rows.split(counts), self.up, self.down, strict=True)
        return torch.cat([F.gelu(part @ up) @ down for part, up, down in parts])


class SortingMixture(Mixture):
    """Sorts the tokens by expert. In one process it holds every expert and sends nothing."""

    def keep(self, own):
        self.experts = self.experts[own]

    def run_experts(self, rows, counts):
        return torch.cat([expert(part) for expert, part in zip(self.experts, rows.split(counts), strict=True)])

    def exchange(self, rows, sent, received):
        return AllToAll.apply(rows, sent, received)

    def run_remotely(self, rows, counts):
        incoming = torch.empty_like(counts)
        dist.all_to_all_single(incoming, counts)
        sent, received = (each.view(WORLD, -1).sum(1).tolist() for each in (counts, incoming))
        # Rows arrive sorted by their sender, and the experts need them sorted by expert.
        order = torch.arange(EXPERTS // WORLD).repeat(WORLD).repeat_interleave(incoming).argsort(stable=True)
        arrived = self.exchange(rows, sent, received)[order]
        results = self.run_experts(arrived, incoming.view(WORLD, -1).sum(0).tolist())
        return self.exchange(results[order.argsort()], received, sent)

    def dispatch(self, rows, gates, chosen):
        order = chosen.flatten().argsort(stable=True)
        source, counts = order // chosen.size(1), chosen.flatten().bincount(minlength=EXPERTS)
        sorted_rows = rows[source]
        results = (
            self.run_remotely(sorted_rows, counts) if WORLD > 1 else self.run_experts(sorted_rows, counts.tolist())
        )
        return torch.zeros_like(rows).index_add(0, source, gates.flatten()[order, None] * results)


class StackedMixture(SortingMixture):
    def __init__(self):
        super().__init__()
        self.experts = StackedExperts()

    def keep(self, own):
        for name, weight in list(self.experts.named_parameters()):
            setattr(self.experts, name, nn.Parameter(weight.detach()[own].clone()))

    def run_experts(self, rows, counts):
        return self.experts(rows, counts)


def expert_decoder(mixture=SortingMixture, own=OWN):
    model = Decoder(mlp=mixture)
    for block in model.blocks:
        block.mlp.keep(own)
    return model


def is_expert(name):
    return ".experts." in name


def reduce_gradients(model):
    """An expert's gradient is already the sum over all ranks' losses, so it only needs dividing."""
    for name, parameter in model.named_parameters():
        if is_expert(name):
            parameter.grad /= WORLD
        else:
            average_gradients([parameter])
