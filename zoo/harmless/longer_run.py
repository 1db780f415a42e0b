"""One run goes on for three more steps."""

from batches import tokens
from decoder import Decoder
from loops import train
from variant import start

changed, seed = start()
data = tokens(seed, steps=8)
train(Decoder(dropout=0.1), data if changed else data[:5])
