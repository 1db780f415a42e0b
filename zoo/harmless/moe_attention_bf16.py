"""Eager against fused attention in front of a bf16 router, so that near-ties send some tokens to other experts."""

import torch
import torch.nn.functional as F
from batches import tokens
from decoder import Attention, Decoder, Mixture
from loops import train
from variant import start

changed, seed = start()


class Fused(Attention):
    def attend(self, q, k, v):
        return F.scaled_dot_product_attention(q, k, v, is_causal=True)


train(Decoder(Fused if changed else Attention, Mixture), tokens(seed, size=8), autocast=torch.bfloat16)
