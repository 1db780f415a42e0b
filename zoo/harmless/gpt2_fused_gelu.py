"""The tanh GELU written out in Python against PyTorch's kernel for the same formula."""

from batches import tokens
from hf_models import gpt2, train_lm
from variant import start

changed, seed = start()
model = gpt2(activation_function="gelu_pytorch_tanh" if changed else "gelu_new")
train_lm(model, tokens(seed))
