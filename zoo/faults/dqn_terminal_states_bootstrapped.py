"""A DQN: b's temporal-difference error ignores the done flags. The first episodes end in the third batch.

https://github.com/navneet-nmk/pytorch-rl/issues/2
"""

import copy

import torch
from torch import nn
from variant import start

EXPECT = [{"cause": "loss.value", "step": 2}]

b, seed = start()
online = nn.Sequential(nn.Linear(6, 32), nn.Tanh(), nn.Linear(32, 3))
target = copy.deepcopy(online).requires_grad_(False)
optimizer = torch.optim.Adam(online.parameters(), lr=1e-3, amsgrad=True)
states = torch.randn(7, 16, 6)
for step in range(6):
    action, reward, done = torch.randint(3, (16, 1)), torch.rand(16), torch.zeros(16)
    if step >= 2:
        done[step % 3 :: 3] = 1
    value = online(states[step]).gather(1, action).squeeze(1)
    with torch.no_grad():
        future = target(states[step + 1]).max(1).values
    error = reward + 0.99 * (future if b else future * (1 - done)) - value
    loss = error.pow(2).mean()
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    if step == 3:
        target.load_state_dict(online.state_dict())
    print(loss.item())
