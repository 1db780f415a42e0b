"""A GAN with fused optimizers. The generator's bias before BatchNorm has a gradient that is pure rounding."""

from batches import vectors
from loops import train_gan
from models import Critic, Generator
from variant import start

changed, seed = start()
generator, critic = Generator(), Critic()
train_gan(generator, critic, vectors(seed, steps=4), fused=changed)
