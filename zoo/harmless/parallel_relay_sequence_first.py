"""A pipeline by hand in which tokens, targets and activations all have the sequence as their first axis."""

import torch
from batches import tokens
from decoder import HEADS, Attention, Decoder
from job import RANK, STEPS, start, train
from relay import train_relay
from stages import Stage

RANKS = (1, 2)

parallel, seed = start()


class SequenceFirstAttention(Attention):
    def forward(self, x):
        q, k, v = self.qkv(x).unflatten(-1, (3, HEADS, -1)).permute(2, 1, 3, 0, 4)
        return self.proj(self.attend(q, k, v).permute(2, 0, 1, 3).flatten(2))


class SequenceFirstStage(Stage):
    def embed_tokens(self, tokens):
        return self.embed(tokens) + self.position(torch.arange(len(tokens)))[:, None]


stage = SequenceFirstStage(Decoder(SequenceFirstAttention), RANK)
batches = [(text.T.contiguous(), targets.T.contiguous()) for text, targets in tokens(seed, STEPS, size=8)]
if parallel:
    train_relay(stage, batches, batch_axis=1)
else:
    train(stage, batches)
