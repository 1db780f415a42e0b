"""An nn.Transformer with the batch first: b's positional encoding indexes the batch axis, not the sequence axis.

https://github.com/KasperGroesLudvigsen/influenza_transformer/issues/9
"""

import torch
from torch import nn
from variant import start

EXPECT = [{"cause": "model.forward", "step": 0, "where": "position"}]

b, seed = start()


class Position(nn.Module):
    def __init__(self, width):
        super().__init__()
        angles = torch.arange(32)[:, None] * 10000 ** (-torch.arange(0, width, 2) / width)
        self.register_buffer("table", torch.stack([angles.sin(), angles.cos()], -1).flatten(1))
        self.dropout = nn.Dropout(0.1)

    def forward(self, x):
        return self.dropout(x + (self.table[: x.size(0), None] if b else self.table[None, : x.size(1)]))


class Translator(nn.Module):
    def __init__(self):
        super().__init__()
        self.source, self.target, self.position = nn.Embedding(30, 16), nn.Embedding(30, 16), Position(16)
        self.transformer = nn.Transformer(16, 2, 1, 1, 32, batch_first=True)
        self.generator = nn.Linear(16, 30)

    def forward(self, source, target):
        mask = nn.Transformer.generate_square_subsequent_mask(target.size(1))
        source, target = self.position(self.source(source) * 4), self.position(self.target(target) * 4)
        return self.generator(self.transformer(source, target, tgt_mask=mask))


model, criterion = Translator(), nn.CrossEntropyLoss(ignore_index=0, label_smoothing=0.1)
optimizer = torch.optim.Adam(model.parameters(), lr=1e-3, betas=(0.9, 0.98), eps=1e-9)
for source in torch.randint(1, 30, (4, 6, 9)):
    target = source.flip(1)
    loss = criterion(model(source, target[:, :-1]).transpose(1, 2), target[:, 1:])
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    print(loss.item())
