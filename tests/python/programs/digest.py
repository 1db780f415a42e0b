"""What every program here prints last: enough to tell whether two of its runs ended with the same bits."""

import hashlib

import torch


def digest(tensors):
    sha = hashlib.sha256()
    for tensor in tensors:
        sha.update(tensor.detach().contiguous().reshape(-1).view(torch.uint8).cpu().numpy().tobytes())
    return sha.hexdigest()[:16]


def print_digest(loss, *models):
    print("weights", digest(p for model in models for p in model.parameters()))
    print("buffers", digest(b for model in models for b in model.buffers()))
    print("loss", torch.as_tensor(loss).item().hex())
    print("rng", digest([torch.get_rng_state()]))
