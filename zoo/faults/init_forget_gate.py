"""The forget gate's bias is set to one at the wrong offset, which is the input gate's."""

from batches import tokens
from loops import train
from models import Recurrent
from variant import start

EXPECT = [{"cause": "init.weights", "step": 0, "where": "rnn.bias_ih_l0"}]

faulty, seed = start()
model = Recurrent()
input_gate, forget_gate, _, _ = model.rnn.bias_ih_l0.data.chunk(4)
(input_gate if faulty else forget_gate).fill_(1.0)
train(model, tokens(seed))
