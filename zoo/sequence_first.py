"""The decoder's stages, with the sequence as the first axis of tokens, targets and activations."""

import torch
from batches import LENGTH, tokens
from decoder import HEADS, Attention
from job import STEPS
from stages import Stage


class SequenceFirstAttention(Attention):
    def forward(self, x):
        q, k, v = self.qkv(x).unflatten(-1, (3, HEADS, -1)).permute(2, 1, 3, 0, 4)
        return self.proj(self.attend(q, k, v).permute(2, 0, 1, 3).flatten(2))


class SequenceFirstStage(Stage):
    def embed_tokens(self, tokens):
        return self.embed(tokens) + self.position(torch.arange(len(tokens)) % LENGTH)[:, None]


def batches_of(seed, repeats=1):
    return [tuple(each.T.repeat(repeats, 1) for each in batch) for batch in tokens(seed, STEPS, size=8)]
