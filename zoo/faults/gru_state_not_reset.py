"""The hidden state is carried into the second document, where the reference starts afresh."""

import torch
from batches import tokens
from loops import train
from models import Recurrent
from torch import nn
from variant import start

EXPECT = [{"cause": "model.forward", "step": 3, "where": ""}]

faulty, seed = start()


class Stateful(Recurrent):
    state = None

    def forward(self, text):
        outputs, state = self.rnn(self.embed(text), self.state)
        self.state = state.detach()
        return self.head(outputs)


model = Stateful(nn.GRU)
optimizer = torch.optim.Adam(model.parameters(), lr=1e-2)
for document in range(2):
    if not faulty:
        model.state = None
    train(model, tokens(seed + document, steps=3), optimizer)
