"""A GRU seq2seq that accumulates 3 batches, 8 to an epoch: b divides the last group of 2 by 3, and a by 2.

https://github.com/Lightning-AI/pytorch-lightning/issues/19987
"""

import torch
from torch import nn
from variant import start

EXPECT = [{"cause": ["grad.scale", "loss.value"], "step": 2}]

b, seed = start()


class Seq2Seq(nn.Module):
    def __init__(self):
        super().__init__()
        self.embedding, self.encoder = nn.Embedding(20, 12), nn.GRU(12, 16, batch_first=True)
        self.decoder, self.out = nn.GRUCell(12, 16), nn.Linear(32, 20)

    def forward(self, source, target):
        memory, state = self.encoder(self.embedding(source))
        state, logits = state[0], []
        for token in self.embedding(target).unbind(1):
            state = self.decoder(token, state)
            context = ((memory @ state[..., None]).softmax(1) * memory).sum(1)
            logits.append(self.out(torch.cat([state, context], 1)))
        return torch.stack(logits, 2).log_softmax(1)


model, criterion = Seq2Seq(), nn.NLLLoss()
optimizer = torch.optim.Adadelta(model.parameters())
batches = torch.randint(20, (8, 4, 4))
for _ in range(2):
    for index, source in enumerate(batches):
        target = source.sort(1).values
        group = 3 if b else min(3, len(batches) - index // 3 * 3)
        loss = criterion(model(source, target[:, :-1]), target[:, 1:])
        (loss / group).backward()
        if index % 3 == 2 or index == len(batches) - 1:
            optimizer.step()
            optimizer.zero_grad()
            print(loss.item())
