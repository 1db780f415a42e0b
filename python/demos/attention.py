"""Attention is fused instead of written out: other bits, but only rounding."""

from _transformer import Attention, Transformer, is_new_run, train
from torch import Tensor, nn


class FusedAttention(Attention):
    def attend(self, q: Tensor, k: Tensor, v: Tensor) -> Tensor:
        return nn.functional.scaled_dot_product_attention(q, k, v, is_causal=True)


train(Transformer(FusedAttention if is_new_run() else Attention))
