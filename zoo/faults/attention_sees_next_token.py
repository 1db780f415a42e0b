"""The causal mask is off by one, under bf16 autocast."""

import torch
from batches import tokens
from decoder import Attention, Decoder
from loops import train
from variant import start

EXPECT = [{"cause": "model.forward", "step": 0, "where": "blocks.0.attn"}]

faulty, seed = start()


class Causal(Attention):
    def mask(self, length):
        return torch.ones(length, length, dtype=torch.bool).tril(1 if faulty else 0)


train(Decoder(attention=Causal), tokens(seed), autocast=torch.bfloat16)
