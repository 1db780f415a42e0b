"""An nn.Transformer: b runs it with the sequence first and a boolean mask, and a with the batch first and -inf."""

import torch
import torch.nn.functional as F
from torch import nn
from variant import start

b, seed = start()


class Translator(nn.Module):
    def __init__(self):
        super().__init__()
        self.words, self.places = nn.Embedding(30, 16), nn.Embedding(9, 16)
        self.transformer = nn.Transformer(16, 2, 1, 1, 32, dropout=0.0, activation="gelu", batch_first=not b)
        self.generator = nn.Linear(16, 30)

    def forward(self, source, target):
        mask = nn.Transformer.generate_square_subsequent_mask(target.size(1))
        source, target = (self.words(t) + self.places(torch.arange(t.size(1))) for t in (source, target))
        if b:
            hidden = self.transformer(source.transpose(0, 1), target.transpose(0, 1), tgt_mask=mask.isinf())
            return self.generator(hidden.transpose(0, 1))
        return self.generator(self.transformer(source, target, tgt_mask=mask))


model = Translator()
optimizer = torch.optim.Adam(model.parameters(), lr=0.02, betas=(0.9, 0.98), eps=1e-9)
schedule = torch.optim.lr_scheduler.LambdaLR(optimizer, lambda n: min((n + 1) ** -0.5, (n + 1) * 10**-1.5))
for source in torch.randint(30, (6, 5, 9)):
    target = source.flip(1)
    loss = F.cross_entropy(model(source, target[:, :-1]).flatten(0, 1), target[:, 1:].flatten())
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    schedule.step()
    print(loss.item())
