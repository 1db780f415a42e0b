"""Rotary embedding pairs neighbouring features, where the reference pairs the two halves of a head."""

import torch
import torch.nn.functional as F
from batches import tokens
from decoder import Attention, Decoder
from loops import train
from variant import start

EXPECT = [{"cause": "model.forward", "step": 0, "where": "blocks.0.attn"}]

faulty, seed = start()


def rotate(x):
    half = x.size(-1) // 2
    angles = torch.arange(x.size(-2))[:, None] * 10_000 ** (-torch.arange(half) / half)
    first, second = (x[..., 0::2], x[..., 1::2]) if faulty else x.chunk(2, -1)
    return torch.cat([first * angles.cos() - second * angles.sin(), first * angles.sin() + second * angles.cos()], -1)


class Rotary(Attention):
    def attend(self, q, k, v):
        return F.scaled_dot_product_attention(rotate(q), rotate(k), v, is_causal=True)


train(Decoder(attention=Rotary), tokens(seed))
