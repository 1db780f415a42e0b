"""is_causal aligns the mask with the first key, so later ranks' queries see too few of the gathered keys."""

import torch.nn.functional as F
from batches import tokens
from context import ContextDecoder, GatheringAttention
from decoder import Decoder
from job import STEPS, average_gradients, share, start, train

RANKS = (1, 2)
EXPECT = [{"cause": "model.forward", "step": 0, "where": "blocks.0.attn"}]


class CausalFlagAttention(GatheringAttention):
    def attend(self, q, k, v):
        return F.scaled_dot_product_attention(q, self.gather(k), self.gather(v), is_causal=True)


faulty, seed = start()
model = ContextDecoder(attention=CausalFlagAttention) if faulty else Decoder()
train(model, share(tokens(seed, STEPS), dim=1), before_update=[average_gradients])
