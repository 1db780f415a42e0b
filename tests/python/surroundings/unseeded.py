"""Prints one draw from each kind of generator, none of which it seeds, and then runs a model."""

import json
import multiprocessing
import random
import tempfile

import numpy

draws = {"python": random.random(), "numpy": numpy.random.rand()}  # before any framework is imported
draws["python instances"] = [random.Random().random() for _ in range(2)]
draws["numpy instances"] = [numpy.random.default_rng().random() for _ in range(2)]
draws["python hashes"] = hash("word")
draws["file name"] = tempfile.mktemp()

import torch  # noqa: E402


class Noise(torch.utils.data.Dataset):
    def __len__(self):
        return 2

    def __getitem__(self, index):
        return torch.rand(1).item() + random.random() + numpy.random.rand()


def draw(_):
    return random.random()


draws["framework"] = torch.rand(1).item()
draws["workers"] = [each.item() for each in torch.utils.data.DataLoader(Noise(), num_workers=2)]
draws["workers of a pool"] = []
for _ in range(2):
    with multiprocessing.get_context("fork").Pool(1) as pool:
        draws["workers of a pool"] += pool.map(draw, [0])
torch.manual_seed(7)
draws["own seed"] = torch.rand(1).item()
torch.backends.cudnn.benchmark = True
torch.nn.Linear(2, 2)(torch.ones(2))
draws["modes"] = [torch.are_deterministic_algorithms_enabled(), torch.backends.cudnn.benchmark]
print(json.dumps(draws))
