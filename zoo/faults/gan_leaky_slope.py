"""The critic's LeakyReLU has PyTorch's default slope instead of 0.2."""

from batches import vectors
from loops import train_gan
from models import Critic, Generator
from variant import start

EXPECT = [{"cause": "model.forward", "step": 0, "where": "*leaky"}]

faulty, seed = start()
generator, critic = Generator(), Critic(slope=0.01 if faulty else 0.2)
train_gan(generator, critic, vectors(seed, steps=3))
