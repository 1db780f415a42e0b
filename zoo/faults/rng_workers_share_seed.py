"""worker_init_fn gives every data worker the same NumPy seed, so they all add the same noise.

A report of this kind of fault: https://github.com/pytorch/pytorch/issues/5059
"""

import numpy as np
import torch
from batches import as_dataset, vectors
from loops import train
from models import MLP
from torch.utils.data import DataLoader
from variant import start

EXPECT = [{"cause": "rng.shared", "step": 1}]

faulty, seed = start()


def seed_worker(worker):
    np.random.seed(seed if faulty else seed + worker)


def add_noise(samples):
    inputs, labels = torch.utils.data.default_collate(samples)
    return inputs + 0.3 * torch.from_numpy(np.random.randn(*inputs.shape)).float(), labels


loader = DataLoader(
    as_dataset(vectors(seed)),
    8,
    num_workers=2,
    worker_init_fn=seed_worker,
    collate_fn=add_noise,
    multiprocessing_context="fork",
)
train(MLP(), loader)
