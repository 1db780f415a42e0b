"""The load-balancing loss is added as a Python number, so it keeps its value and loses its gradient."""

from batches import tokens
from decoder import Decoder, Mixture
from loops import cross_entropy, train
from variant import start

EXPECT = [{"cause": "model.backward", "step": 0, "where": "blocks.1.mlp"}]

faulty, seed = start()
model = Decoder(mlp=Mixture)


def criterion(logits, targets):
    balance = sum(block.mlp.balance_loss for block in model.blocks)
    return cross_entropy(logits, targets) + 0.1 * (balance.item() if faulty else balance)


train(model, tokens(seed), criterion=criterion)
