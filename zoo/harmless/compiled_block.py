"""One module in the middle is compiled, with its operators decomposed."""

from batches import tokens
from decoder import Decoder
from loops import train
from variant import start

changed, seed = start()
model = Decoder()
if changed:
    model.blocks[1].mlp.compile(backend="aot_eager_decomp_partition")
train(model, tokens(seed, steps=4))
