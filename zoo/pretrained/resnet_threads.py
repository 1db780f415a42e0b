"""One thread against two in a trained ResNet."""

import torch
from pretrained_models import fine_tune_resnet
from variant import start

changed, _ = start()
torch.set_num_threads(2 if changed else 1)
fine_tune_resnet()
