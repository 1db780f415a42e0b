"""A GAN drifts apart by rounding, well past the detailed steps. Its critic's batches are the generator's outputs."""

from batches import vectors
from loops import train_gan
from models import Critic, Generator, nudge_by_one_ulp
from variant import start

changed, seed = start()
generator, critic = Generator(), Critic()
if changed:
    nudge_by_one_ulp(generator, seed)
    nudge_by_one_ulp(critic, seed)
train_gan(generator, critic, vectors(seed, steps=60))
