"""`on_any.py FRAMEWORK CASE`: a regression with a NaN, a spike or a leak, or `healthy`."""

import sys

import numpy as np

FRAMEWORK, CASE = sys.argv[1:]
random = np.random.default_rng(0)

if FRAMEWORK == "paddle":
    import paddle
    from paddle import nn

    class Root(nn.Layer):
        def forward(self, x):
            return (x.abs() - self.shift).sqrt()

    paddle.seed(0)
    root = Root()
    model = nn.Sequential(nn.Linear(8, 16), root, nn.Linear(16, 1))
    optimizer = paddle.optimizer.SGD(0.02, model.parameters())

    def train(x, y):
        nn.functional.mse_loss(model(paddle.to_tensor(x)), paddle.to_tensor(y)).backward()
        optimizer.step()
        optimizer.clear_grad()
else:
    import mindspore as ms
    from mindspore import nn

    class Root(nn.Cell):
        def construct(self, x):
            return (x.abs() - self.shift).sqrt()

    ms.set_seed(0)
    root = Root()
    model = nn.SequentialCell(nn.Dense(8, 16), root, nn.Dense(16, 1)).set_train()
    optimizer = nn.SGD(model.trainable_params(), 0.02)
    gradients_of = ms.value_and_grad(lambda x, y: ms.ops.mse_loss(model(x), y), None, optimizer.parameters)

    def train(x, y):
        optimizer(gradients_of(ms.Tensor(x), ms.Tensor(y))[1])


kept = []
for step in range(50):
    root.shift = 1.0 if (CASE, step) in (("nan", 5), ("late-nan", 40)) else -1.0
    x = random.normal(size=(32, 8)).astype("float32")
    train(x, np.abs(x[:, :1]) * (30 if (CASE, step) == ("spike", 35) else 1))
    if CASE == "leak":
        kept.append(np.ones(1 << 20))
