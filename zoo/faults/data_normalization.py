"""Pixels are scaled to [0, 1], where the reference scales them to [-1, 1]."""

import torch
from batches import images
from loops import train
from models import ConvNet
from variant import start

EXPECT = [{"cause": "data.values", "step": 0}]

faulty, seed = start()


def normalize(pixels):
    return pixels / 255 if faulty else pixels / 127.5 - 1


photos = [((image.sigmoid() * 255).to(torch.uint8), labels) for image, labels in images(seed)]
train(ConvNet(), [(normalize(pixels), labels) for pixels, labels in photos])
