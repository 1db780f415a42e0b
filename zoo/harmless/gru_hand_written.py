"""PyTorch's GRU against a Python loop over the same weights."""

import torch
import torch.nn.functional as F
from batches import tokens
from loops import train
from models import Recurrent
from torch import nn
from variant import start

changed, seed = start()


class Loop(nn.GRU):
    def forward(self, inputs):
        states = [inputs.new_zeros(len(inputs), self.hidden_size)]
        for x in F.linear(inputs, self.weight_ih_l0, self.bias_ih_l0).unbind(1):
            x_reset, x_keep, x_new = x.chunk(3, -1)
            h_reset, h_keep, h_new = F.linear(states[-1], self.weight_hh_l0, self.bias_hh_l0).chunk(3, -1)
            new = torch.tanh(x_new + torch.sigmoid(x_reset + h_reset) * h_new)
            states.append(torch.lerp(new, states[-1], torch.sigmoid(x_keep + h_keep)))
        return torch.stack(states[1:], 1), states[-1][None]


train(Recurrent(Loop if changed else nn.GRU), tokens(seed))
