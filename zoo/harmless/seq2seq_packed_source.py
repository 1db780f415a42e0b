"""An LSTM seq2seq: b packs the padded source, and a runs over the padding and picks each last real output."""

import torch
import torch.nn.functional as F
from torch import nn
from variant import start

b, seed = start()


class Encoder(nn.Module):
    def __init__(self):
        super().__init__()
        self.embedding, self.lstm = nn.Embedding(25, 12, padding_idx=0), nn.LSTM(12, 20, batch_first=True)

    def forward(self, tokens, lengths):
        x = self.embedding(tokens)
        if b:
            return self.lstm(nn.utils.rnn.pack_padded_sequence(x, lengths, True, enforce_sorted=False))[1][0][0]
        return self.lstm(x)[0][torch.arange(len(x)), lengths - 1]


class Seq2Seq(nn.Module):
    def __init__(self):
        super().__init__()
        self.encoder, self.embedding = Encoder(), nn.Embedding(25, 12, padding_idx=0)
        self.decoder, self.out = nn.LSTM(12, 20, batch_first=True), nn.Linear(20, 25)

    def forward(self, source, lengths, target):
        state = self.encoder(source, lengths)[None]
        return self.out(self.decoder(self.embedding(target), (state, torch.zeros_like(state)))[0])


model = Seq2Seq()
optimizer = torch.optim.RMSprop(model.parameters(), lr=2e-3)
for _ in range(6):
    lengths = torch.randint(3, 10, (6,))
    source = nn.utils.rnn.pad_sequence([torch.randint(1, 25, (n,)) for n in lengths.tolist()], batch_first=True)
    loss = F.cross_entropy(model(source, lengths, source[:, :-1]).mT, source[:, 1:], ignore_index=0)
    optimizer.zero_grad()
    loss.backward()
    nn.utils.clip_grad_norm_(model.parameters(), 0.25)
    optimizer.step()
    print(loss.item())
