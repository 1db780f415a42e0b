"""Every weight of a top-2 mixture of experts starts one unit in the last place away."""

from batches import tokens
from decoder import Decoder, Mixture
from loops import train
from models import nudge_by_one_ulp
from variant import start

changed, seed = start()
model = Decoder(mlp=Mixture)
if changed:
    nudge_by_one_ulp(model, seed)
train(model, tokens(seed, steps=8, size=16))
