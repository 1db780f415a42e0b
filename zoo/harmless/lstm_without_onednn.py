"""oneDNN's LSTM kernel against PyTorch's own."""

import torch
from batches import tokens
from loops import train
from models import Recurrent
from variant import start

changed, seed = start()
torch.backends.mkldnn.enabled = not changed
train(Recurrent(num_layers=2), tokens(seed))
