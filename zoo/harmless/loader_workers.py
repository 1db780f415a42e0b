"""Loading in the main process against two workers."""

from batches import as_dataset, vectors
from loops import train
from models import MLP
from torch.utils.data import DataLoader
from variant import start

changed, seed = start()
workers = {"num_workers": 2, "multiprocessing_context": "fork"} if changed else {}
loader = DataLoader(as_dataset(vectors(seed)), batch_size=8, shuffle=True, **workers)
train(MLP(dropout=0.1), loader)
