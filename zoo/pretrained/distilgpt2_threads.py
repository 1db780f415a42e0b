"""One thread against two in a trained language model."""

import torch
from pretrained_models import fine_tune_distilgpt2
from variant import start

changed, seed = start()
torch.set_num_threads(2 if changed else 1)
fine_tune_distilgpt2(seed)
