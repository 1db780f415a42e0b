"""transformers' GPT-2 with dropout, tied embeddings and a padding mask."""

import torch
from digest import print_digest
from transformers import GPT2Config, GPT2LMHeadModel

torch.manual_seed(0)
model = GPT2LMHeadModel(GPT2Config(vocab_size=64, n_embd=32, n_layer=2, n_head=4, bos_token_id=0, eos_token_id=0))
model.train()
optimizer = torch.optim.AdamW(model.parameters(), lr=1e-3)
mask = torch.arange(12) < torch.tensor([[12], [9]])
for _ in range(4):
    tokens = torch.randint(64, (2, 12))
    loss = model(tokens, attention_mask=mask.long(), labels=tokens.masked_fill(~mask, -100)).loss
    loss.backward()
    optimizer.step()
    optimizer.zero_grad()
print_digest(loss, model)
