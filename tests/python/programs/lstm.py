"""A two-layer LSTM over packed sequences, with its state carried from batch to batch."""

import torch
import torch.nn.functional as F
from digest import print_digest
from torch import nn
from torch.nn.utils.rnn import pack_padded_sequence


class Classifier(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed = nn.Embedding(50, 16)
        self.lstm = nn.LSTM(16, 24, num_layers=2, dropout=0.1, batch_first=True)
        self.head = nn.Linear(24, 4)

    def forward(self, tokens, lengths, state):
        packed = pack_padded_sequence(self.embed(tokens), lengths, batch_first=True, enforce_sorted=False)
        _, (hidden, cell) = self.lstm(packed, state)
        return self.head(hidden[-1]), (hidden.detach(), cell.detach())


torch.manual_seed(0)
model = Classifier()
optimizer = torch.optim.RMSprop(model.parameters(), lr=1e-3)
state = None
for _ in range(4):
    logits, state = model(torch.randint(50, (4, 10)), torch.randint(3, 11, (4,)), state)
    loss = F.cross_entropy(logits, torch.randint(4, (4,)))
    optimizer.zero_grad()
    loss.backward()
    nn.utils.clip_grad_norm_(model.parameters(), 0.25)
    optimizer.step()
print_digest(loss, model)
