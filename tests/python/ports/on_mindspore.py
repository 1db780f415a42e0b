"""`task.py` in MindSpore."""

import mindspore as ms
import task
from mindspore import nn, ops

options = task.options()


class Net(nn.Cell):
    def __init__(self):
        super().__init__()
        self.embed = nn.Embedding(task.VOCABULARY, task.WIDTH, embedding_table=ms.common.initializer.Normal(1.0))
        self.norm = nn.LayerNorm((task.WIDTH,), epsilon=1e-5)
        self.square = nn.Dense(task.WIDTH, task.WIDTH)
        self.drop = nn.Dropout(p=options.dropout)
        self.head = nn.Dense(task.WIDTH, task.CLASSES)

    def construct(self, tokens):
        return self.head(self.drop(self.square(self.norm(self.embed(tokens).mean(1))).tanh()))


def loss_of(tokens, labels):
    return ops.cross_entropy(model(tokens), labels)


ms.set_seed(options.seed)
model = Net().set_train()
if options.load:
    ms.load_checkpoint(options.load, model)
optimizer = nn.Momentum(model.trainable_params(), task.RATE, task.MOMENTUM)
loss_and_gradients = ms.value_and_grad(loss_of, None, optimizer.parameters)
for tokens, labels in task.batches(options.data):
    loss, gradients = loss_and_gradients(ms.Tensor(tokens, ms.int32), ms.Tensor(labels, ms.int32))
    optimizer(gradients)
    task.report(loss.item())
