"""Measures PaddlePaddle's defaults by what they do. Prints a JSON list of [what, as documented, as measured]."""

import json
import math
import warnings

import numpy as np
import paddle
from paddle import nn, optimizer


def updates(build, gradients, start=0.0):
    """What each step takes off one weight."""
    weight = paddle.create_parameter([1], "float64", default_initializer=nn.initializer.Constant(start))
    stepper = build(parameters=[weight])
    values = [start]
    for gradient in gradients:
        stepper.clear_grad()
        (weight * gradient).sum().backward()
        stepper.step()
        values.append(weight.item())
    return (-np.diff(values)).tolist()


def optimizers():
    def rate(kind, **settings):
        return lambda parameters: kind(1.0, parameters=parameters, **settings)

    # The first update is g / (|g| + eps), or with eps before the bias correction, g / (|g| + 32 eps).
    yield "Adam eps", 1e-8, 1e-8 / updates(rate(optimizer.Adam), [1e-8])[0] - 1e-8
    yield "Adam decay", 0, updates(rate(optimizer.Adam), [0.0], 1.0)[0]
    yield (
        "Adam(weight_decay=0.1) update with no gradient",
        1,
        updates(rate(optimizer.Adam, weight_decay=0.1), [0.0], 1.0)[0],
    )
    yield "AdamW eps", 1e-8, 1e-8 / updates(rate(optimizer.AdamW), [1e-8])[0] - 1e-8
    yield "AdamW decay", 0.01, updates(rate(optimizer.AdamW), [0.0], 1.0)[0]
    yield "SGD lr", 1e-3, updates(optimizer.SGD, [1.0])[0]
    yield "Momentum momentum", 0.9, updates(rate(optimizer.Momentum), [1.0, 0.0])[1]
    yield "RMSProp rho", 0.95, 1 - updates(rate(optimizer.RMSProp), [1e3])[0] ** -2
    yield "RMSProp eps inside the root", 1e-6, (1e-9 / updates(rate(optimizer.RMSProp), [1e-9])[0]) ** 2
    yield "Adagrad eps outside the root", 1e-6, 1e-6 / updates(rate(optimizer.Adagrad), [1e-6])[0] - 1e-6
    schedule = optimizer.lr.ExponentialDecay(1.0, 0.5)
    yield (
        "lr of a schedule that nobody steps",
        [1, 1],
        updates(lambda parameters: optimizer.SGD(schedule, parameters), [1.0] * 2),
    )
    yield "LinearWarmup's first lr", 0, optimizer.lr.LinearWarmup(1.0, 4, 0.0, 1.0)()
    clipping = rate(optimizer.SGD, grad_clip=nn.ClipGradByGlobalNorm(1e-6))
    yield "clipped norm / threshold, at 1e-6", 1, updates(clipping, [2e-6])[0] / 1e-6


def layers():
    x = paddle.to_tensor([[-1.0], [1.0]])
    norm = nn.BatchNorm1D(1)
    norm(x + 1)
    momentum = 1 - norm._mean.item()
    yield "BatchNorm momentum", 0.9, momentum
    yield "BatchNorm variance of (-1, 1)", 1, (norm._variance.item() - momentum) / (1 - momentum)
    yield "BatchNorm eps", 1e-5, (1e-3 / nn.BatchNorm1D(1)(x * 1e-3)[1].item()) ** 2 - 1e-6
    yield "LayerNorm eps", 1e-5, (1e-3 / nn.LayerNorm(2)(x.T * 1e-3)[0, 1].item()) ** 2 - 1e-6
    yield "share that Dropout(0.25) drops", 0.25, (nn.Dropout(0.25)(paddle.ones([10**5])) == 0).numpy().mean().item()
    yield "GELU is the erf form", True, abs(nn.GELU()(x)[1].item() - (1 + math.erf(0.5**0.5)) / 2) < 1e-6
    conv = nn.Conv2D(32, 64, 3)
    yield "Conv2D's output width from 8", 6, conv(paddle.ones([1, 32, 8, 8])).shape[-1]
    yield "Conv2D bias", 0, conv.bias.abs().max().item()
    yield "Conv2D variance x fan_in", 2, conv.weight.var().item() * 32 * 9
    linear = nn.Linear(100, 300)
    yield "Linear(100, 300) shape", [100, 300], list(linear.weight.shape)
    yield "Linear bound^2 x (fan_in + fan_out)", 6, linear.weight.abs().max().item() ** 2 * 400
    yield "Linear bias", 0, linear.bias.abs().max().item()
    yield "Embedding bound^2 x (rows + columns)", 6, nn.Embedding(100, 300).weight.abs().max().item() ** 2 * 400
    yield "starts in training mode", True, linear.training
    yield (
        "BatchNorm's parameters",
        ["weight", "bias", "_mean", "_variance"],
        [name for name, _ in norm.named_parameters()],
    )
    yield "AvgPool2D's corner of padded ones", 1, nn.AvgPool2D(3, 1, 1)(paddle.ones([1, 1, 3, 3]))[0, 0, 0, 0].item()
    yield (
        "CrossEntropyLoss of 4 even pairs",
        math.log(2),
        nn.CrossEntropyLoss()(paddle.zeros([4, 2]), paddle.zeros([4], "int64")).item(),
    )


def data():
    samples = paddle.io.TensorDataset([paddle.arange(16)])
    order = list(range(16))
    yield "DataLoader shuffles", False, next(iter(paddle.io.DataLoader(samples, batch_size=16)))[0].tolist() != order
    yield (
        "DistributedBatchSampler shuffles",
        False,
        next(iter(paddle.io.DistributedBatchSampler(samples, 16, 1, 0))) != order,
    )


def mixed_precision():
    """On a CPU, both turn themselves off."""
    yield "GradScaler is enabled", False, paddle.amp.GradScaler().is_enable()
    for dtype in ("float16", "bfloat16"):
        with paddle.amp.auto_cast(dtype=dtype):
            yield (
                f"Linear's output under auto_cast({dtype})",
                "paddle.float32",
                str(nn.Linear(2, 2)(paddle.ones([2, 2])).dtype),
            )


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    paddle.seed(0)
    print(json.dumps([*optimizers(), *layers(), *data(), *mixed_precision()]))
