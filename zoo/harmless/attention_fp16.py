"""Hand-written against fused attention, under fp16 autocast with a loss scaler."""

import torch
import torch.nn.functional as F
from batches import tokens
from decoder import Attention, Decoder
from loops import train_fp16
from variant import start

changed, seed = start()


class Fused(Attention):
    def attend(self, q, k, v):
        return F.scaled_dot_product_attention(q, k, v, is_causal=True)


model = Decoder(attention=Fused if changed else Attention)
train_fp16(model, tokens(seed), torch.optim.AdamW(model.parameters(), lr=1e-3), torch.amp.GradScaler("cpu", 1024.0))
