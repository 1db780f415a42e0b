"""`task.py` in PaddlePaddle."""

import paddle
import task
from paddle import nn

options = task.options()


class Net(nn.Layer):
    def __init__(self):
        super().__init__()
        self.embed = nn.Embedding(task.VOCABULARY, task.WIDTH)
        self.norm = nn.LayerNorm(task.WIDTH)
        self.square = nn.Linear(task.WIDTH, task.WIDTH)
        self.drop = nn.Dropout(options.dropout)
        self.head = nn.Linear(task.WIDTH, task.CLASSES)

    def forward(self, tokens):
        return self.head(self.drop(self.square(self.norm(self.embed(tokens).mean(1))).tanh()))


paddle.seed(options.seed)
model = Net()
if options.load:
    model.set_state_dict(paddle.load(options.load))
optimizer = paddle.optimizer.Momentum(task.RATE, task.MOMENTUM, model.parameters())
for tokens, labels in task.batches(options.data):
    loss = nn.functional.cross_entropy(
        model(paddle.to_tensor(tokens, "int32")), paddle.to_tensor(labels, "int32")[:, None]
    )
    loss.backward()
    optimizer.step()
    optimizer.clear_grad()
    task.report(loss.item())
