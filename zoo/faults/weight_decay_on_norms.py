"""The list of parameters exempt from decay looks for a name that this model's norms don't have.

A report of this kind of fault: https://github.com/huggingface/transformers/issues/16908
"""

import torch
from batches import tokens
from decoder import Decoder
from loops import train
from variant import start

EXPECT = [{"cause": "optim.weight_decay", "step": 0, "where": "*norm*.weight"}]

faulty, seed = start()
model = Decoder()
exempt = ("bias", "LayerNorm" if faulty else "norm")
groups = [{"params": [], "weight_decay": 0.1}, {"params": [], "weight_decay": 0.0}]
for name, parameter in model.named_parameters():
    groups[any(word in name for word in exempt)]["params"].append(parameter)
train(model, tokens(seed), torch.optim.AdamW(groups, lr=1e-3))
