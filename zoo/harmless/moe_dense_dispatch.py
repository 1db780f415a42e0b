"""Each expert runs on its own tokens, against running on all and being masked."""

import torch
from batches import tokens
from decoder import Decoder, Mixture
from loops import train
from variant import start

changed, seed = start()


class Dense(Mixture):
    def dispatch(self, rows, gates, chosen):
        weights = rows.new_zeros(len(rows), len(self.experts)).scatter(1, chosen, gates)
        return torch.einsum("te,etw->tw", weights, torch.stack([expert(rows) for expert in self.experts]))


train(Decoder(mlp=Dense if changed else Mixture), tokens(seed))
