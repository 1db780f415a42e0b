"""A pipeline written by hand with send and recv, with one stage on each rank: all forwards, then all backwards."""

import torch
import torch.distributed as dist
from decoder import WIDTH
from job import RANK, WORLD, adamw, finish
from loops import cross_entropy
from stages import MICRO_BATCHES

FIRST, LAST = RANK == 0, RANK == WORLD - 1


def receive(shape, source):
    tensor = torch.empty(shape)
    dist.recv(tensor, source)
    return tensor


def forward(stage, text, targets):
    """Returns the stage's input, and its output or, on the last stage, this micro-batch's share of the loss."""
    x = text if FIRST else receive((*text.shape, WIDTH), RANK - 1).requires_grad_()
    y = stage(x)
    if LAST:
        return x, cross_entropy(y, targets) / MICRO_BATCHES
    dist.send(y.detach().contiguous(), RANK + 1)
    return x, y


def backward(x, y):
    y.backward(None if LAST else receive(y.shape, RANK + 1))
    if not FIRST:
        dist.send(x.grad.contiguous(), RANK - 1)


def train_relay(stage, batches, optimizer=adamw, *, backward=backward, batch_axis=0):
    optimizer = optimizer(stage.parameters())
    for batch in batches:
        parts = zip(*(tensor.chunk(MICRO_BATCHES, batch_axis) for tensor in batch), strict=True)
        passes = [forward(stage, *part) for part in parts]
        for x, y in passes:
            backward(x, y)
        optimizer.step()
        optimizer.zero_grad()
    finish(stage)
