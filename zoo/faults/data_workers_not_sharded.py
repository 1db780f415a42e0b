"""An iterable dataset isn't split between its workers, so every batch comes twice."""

from batches import vectors
from loops import train
from models import MLP
from torch import nn
from torch.utils.data import DataLoader, IterableDataset, get_worker_info
from variant import start

EXPECT = [{"cause": ["data.duplicate", "data.order"], "step": 1}]

faulty, seed = start()


class Stream(IterableDataset):
    def __iter__(self):
        data, worker = vectors(seed), get_worker_info()
        return iter(data[:3] if faulty else data[worker.id :: worker.num_workers])


train(MLP(nn.SiLU), DataLoader(Stream(), batch_size=None, num_workers=2, multiprocessing_context="fork"))
