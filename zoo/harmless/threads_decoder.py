"""One thread against two, in a transformer."""

import torch
from batches import tokens
from decoder import Decoder
from loops import train
from variant import start

changed, seed = start()
torch.set_num_threads(2 if changed else 1)
train(Decoder(), tokens(seed, steps=4, size=32))
