"""An fp32 model's attention computes its softmax in fp16, and casts the result back."""

import torch
from batches import LENGTH, tokens
from decoder import Attention, Decoder
from loops import train
from variant import start

EXPECT = [{"cause": ["precision.dtype", "model.forward"], "step": 0, "where": "blocks.0.attn"}]

faulty, seed = start()


class Cast(Attention):
    def attend(self, q, k, v):
        scores = self.scores(q, k).masked_fill(~self.mask(LENGTH), -torch.inf)
        return scores.softmax(-1, dtype=torch.float16 if faulty else torch.float32).to(v.dtype) @ v


train(Decoder(attention=Cast), tokens(seed))
