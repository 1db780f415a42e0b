"""This process's place in a parallel job, and the loop that the parallel cases share.

A process that no launcher started has no process group, and every function here then does what one process would.
"""

import hashlib
import os

import torch
import torch.distributed as dist
import variant
from loops import cross_entropy

RANK = int(os.environ.get("RANK", "0"))
WORLD = int(os.environ.get("WORLD_SIZE", "1"))
STEPS = 3
MAX_NORM = 0.1  # The decoder's gradient is several times this, so every step is clipped.
# If DDP is the last to hold a group, it joins gloo's threads with the GIL held, and one that frees a tensor never ends.
_KEPT = []


def start():
    """Joins the job. Every rank is seeded alike, so all build the same model."""
    if WORLD > 1:
        dist.init_process_group("gloo")
        _KEPT.append(dist.group.WORLD)
    return variant.start()


def mesh(**sizes):
    """With no sizes, all ranks in a row."""
    sizes = sizes or {"world": WORLD}
    return dist.device_mesh.init_device_mesh("cpu", tuple(sizes.values()), mesh_dim_names=tuple(sizes))


def share(batches, over=None, dim=0):
    """This rank's part of each batch, split over one dimension of a mesh or else over all ranks."""
    index, count = (RANK, WORLD) if over is None else (over.get_local_rank(), over.size())
    return [tuple(tensor.chunk(count, dim)[index].contiguous() for tensor in batch) for batch in batches]


def local(tensor):
    return tensor.to_local() if hasattr(tensor, "placements") else tensor


def whole(tensor):
    return tensor.full_tensor() if hasattr(tensor, "placements") else tensor


def sum_gradients(parameters, group=None):
    for parameter in parameters:
        if WORLD > 1 and parameter.grad is not None:
            dist.all_reduce(local(parameter.grad), group=group)


def average_gradients(parameters, group=None):
    for parameter in parameters:
        if WORLD > 1 and parameter.grad is not None:
            dist.all_reduce(local(parameter.grad), dist.ReduceOp.AVG, group)


def clip(parameters, stages=None):
    """Clips by the norm of the whole gradient. `stages` is the group whose ranks each hold other parameters."""
    gradients = [parameter.grad for parameter in parameters if parameter.grad is not None]
    squares = sum(whole(gradient.norm()).square() for gradient in gradients)
    if stages is not None:
        dist.all_reduce(squares, group=stages)
    scale = (MAX_NORM / (squares.sqrt() + 1e-6)).clamp(max=1.0)
    for gradient in gradients:
        local(gradient).mul_(scale)


def adamw(parameters):
    return torch.optim.AdamW(parameters, lr=1e-3)


def sgd(parameters):
    return torch.optim.SGD(parameters, lr=0.1, momentum=0.9)


def train(model, batches, optimizer=adamw, *, before_update=(), criterion=cross_entropy, autocast=None):
    """`optimizer` and each function in `before_update` are called with the model's parameters."""
    optimizer = optimizer(model.parameters())
    for inputs, targets in batches:
        with torch.autocast("cpu", autocast, enabled=autocast is not None):
            loss = criterion(model(inputs), targets)
        loss.backward()
        for function in before_update:
            function(list(model.parameters()))
        optimizer.step()
        optimizer.zero_grad()
    finish(model)


def finish(*models):
    """Prints a digest of this rank's weights, which shows whether two runs ended with the same bits."""
    sha = hashlib.sha256()
    for model in models:
        for parameter in model.parameters():
            sha.update(local(parameter.detach()).double().numpy().tobytes())
    print(f"rank {RANK} weights {sha.hexdigest()[:16]}")
    if WORLD > 1:
        dist.barrier()  # A rank that leaves early closes connections that others still read.
        dist.destroy_process_group()
