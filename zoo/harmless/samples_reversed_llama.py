"""Each batch holds the same texts in reverse order."""

from batches import tokens
from hf_models import llama, train_lm
from variant import start

changed, seed = start()
data = [(text.flip(0), targets.flip(0)) if changed else (text, targets) for text, targets in tokens(seed)]
train_lm(llama(), data)
