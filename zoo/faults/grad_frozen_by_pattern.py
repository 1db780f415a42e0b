"""A pattern meant to freeze the embedding of positions also matches that of tokens."""

from batches import tokens
from hf_models import gpt2, train_lm
from variant import start

EXPECT = [{"cause": "grad.missing", "step": 0, "where": "transformer.wte.weight"}]

faulty, seed = start()
model = gpt2()
for name, parameter in model.named_parameters():
    if name.startswith("transformer.w" if faulty else "transformer.wpe"):
        parameter.requires_grad = False
train_lm(model, tokens(seed, steps=4))
