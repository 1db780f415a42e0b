"""batch_first is left out, so the LSTM runs across the samples instead of along the text."""

import torch
from batches import tokens
from loops import train
from models import Recurrent
from variant import start

EXPECT = [{"cause": "model.forward", "step": 0, "where": "rnn"}]

faulty, seed = start()
model = Recurrent(batch_first=not faulty)
train(model, tokens(seed), torch.optim.Adamax(model.parameters()))
