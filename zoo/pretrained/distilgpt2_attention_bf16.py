"""The same in bfloat16, where a trained model's large attention scores are rounded coarsely."""

import torch
from pretrained_models import fine_tune_distilgpt2
from variant import start

changed, seed = start()
fine_tune_distilgpt2(seed, "sdpa" if changed else "eager", torch.bfloat16, steps=1)
