"""Trains in one of the ways that only PaddlePaddle has, and prints a digest of the weights."""

import sys
import types
from unittest import mock

import paddle
import paddle_ports as ports
import port_inputs as given
from paddle import nn
from paddle.distributed.fleet.utils import recompute

BATCHES = [tuple(map(paddle.to_tensor, batch)) for batch in given.features(0, steps=4)]
way = sys.argv[1]
seed = int(sys.argv[2]) if len(sys.argv) > 2 else 0
model = ports.mlp(0, dropout=0.2 if way == "recomputed" else 0.0)
paddle.seed(seed)


def scaler_for_the_cpu(**settings):
    """GradScaler turns itself off unless it is built on an accelerator, though its kernels run anywhere."""
    tracer = types.SimpleNamespace(_expected_place=types.SimpleNamespace(is_gpu_place=lambda: True))
    with mock.patch("paddle.amp.grad_scaler._dygraph_tracer", return_value=tracer):
        scaler = paddle.amp.GradScaler(**settings)
    paddle.amp.grad_scaler.amp_global_state().amp_dtype = "float16"
    # Its message on an overflow takes float() of the scale, which NumPy 2.4 allows only with no axes.
    scaler._scale = scaler._scale.reshape([])
    return scaler


def scaled(start, minimize=False):
    scaler = scaler_for_the_cpu(init_loss_scaling=start, incr_every_n_steps=2)
    optimizer = paddle.optimizer.SGD(ports.LR, model.parameters())
    for inputs, targets in BATCHES:
        loss = scaler.scale(ports.cross_entropy(model(inputs), targets))
        loss.backward()
        if minimize:
            scaler.minimize(optimizer, loss)
        else:
            scaler.step(optimizer)
            scaler.update()
        optimizer.clear_grad()


def loop(loss_of, update=None):
    optimizer = paddle.optimizer.SGD(ports.LR, model.parameters())
    for inputs, targets in BATCHES:
        loss_of(inputs, targets).backward()
        (update or optimizer.step)()
        optimizer.clear_grad()


def whole(inputs, targets):
    return ports.cross_entropy(model(inputs), targets)


def by_hand():
    for parameter in model.parameters():
        parameter.set_value(parameter - ports.LR * parameter.grad)


class Recomputed(nn.Layer):
    def __init__(self):
        super().__init__()
        self.first = nn.Sequential(model.fc1, model.act1)
        self.rest = nn.Sequential(model.drop, model.fc2, model.act2, model.head)

    def forward(self, x):
        return recompute(self.rest, self.first(x))


def recomputed():
    outer = Recomputed()
    loop(lambda inputs, targets: ports.cross_entropy(outer(inputs), targets))


{
    "plain": lambda: loop(whole),
    "direct": lambda: loop(lambda inputs, targets: ports.cross_entropy(model.forward(inputs), targets)),
    "by_hand": lambda: loop(whole, by_hand),
    "compiled_function": lambda: loop(paddle.jit.to_static(whole, full_graph=True)),
    "translated_function": lambda: loop(paddle.jit.to_static(whole)),
    "scaled": lambda: scaled(1024.0),
    "scaled_minimize": lambda: scaled(1024.0, minimize=True),
    "overflow": lambda: scaled(float("inf")),
    "recomputed": recomputed,
}[way]()
ports.print_digest(model)
