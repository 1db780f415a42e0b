"""Other convolution kernels in a trained ResNet."""

import torch
from pretrained_models import fine_tune_resnet
from variant import start

changed, _ = start()
fine_tune_resnet(torch.channels_last if changed else torch.contiguous_format)
