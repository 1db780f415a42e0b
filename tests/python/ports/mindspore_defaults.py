"""Measures MindSpore's defaults. Prints rows of what was measured, the documented value and the measured one."""

import json

import mindspore as ms
import numpy as np
from mindspore import amp, nn, ops
from mindspore.experimental import optim


def tensor(values):
    return ms.Tensor(np.array(values, "f"))


def moves(make, gradient, steps=1, names=("weight",)):
    """How far an optimizer moves each of these parameters down from 1, with a constant gradient."""
    parameters = [ms.Parameter(np.ones(1, "f"), name=name) for name in names]
    optimizer = make(parameters)
    for _ in range(steps):
        optimizer(tuple(tensor([gradient]) for _ in names))
    return [1 - parameter.asnumpy().item() for parameter in parameters]


def first_move(make, gradient):
    return moves(make, gradient)[0]


def optimizers():
    def eps_in_effect(make):
        """At a rate of 1, PyTorch's first update is g / (g + eps)."""
        return 1e-6 / first_move(make, 1e-6) - 1e-6

    early = 1e-8 / 0.001**0.5
    yield "nn.Adam's first eps in effect", early, eps_in_effect(lambda p: nn.Adam(p, 1.0))
    yield "experimental Adam's first eps in effect", early, eps_in_effect(lambda p: optim.Adam(p, 1.0))
    yield "experimental AdamW's", 1e-8, eps_in_effect(lambda p: optim.AdamW(p, 1.0, weight_decay=0.0))
    yield "AdamWeightDecay's first update over its rate", 10**0.5, first_move(nn.AdamWeightDecay, 1.0) / 1e-3
    yield "AdamWeightDecay's eps", 1e-6, 1e-10 / first_move(lambda p: nn.AdamWeightDecay(p, 1.0), 1e-9)
    yield "AdamWeightDecay's decay", 0.0, first_move(nn.AdamWeightDecay, 0.0)
    names = ("weight", "bias", "gamma", "beta")
    for kind in (nn.SGD, nn.Adam, nn.AdamWeightDecay):
        moved = moves(lambda p, kind=kind: kind(p, 0.1, weight_decay=0.1), 0.0, names=names)
        yield f"{kind.__name__} decays", "weight bias", " ".join(n for n, m in zip(names, moved) if m)
    yield "SGD's rate", 0.1, first_move(nn.SGD, 1.0)
    yield "SGD's two steps with momentum 0.9", 2.9, moves(lambda p: nn.SGD(p, 1.0, 0.9), 1.0, 2)[0]
    yield "RMSProp's mean square after a small gradient", 0.9, (1e-3 / first_move(nn.RMSProp, 1e-2)) ** 2
    yield "two steps of a schedule that nobody steps", 1.5, moves(lambda p: nn.SGD(p, [1.0, 0.5]), 1.0, 2)[0]
    small = tensor([5e-6])
    yield "clip_by_global_norm's factor", 0.2, ops.clip_by_global_norm((small,), 1e-6)[0].item() / 5e-6
    yield "clip_by_norm's factor", 1 / 6, ops.clip_by_norm([small], 1e-6)[0].item() / 5e-6
    manager = amp.DynamicLossScaleManager()
    yield "the loss scale's start", 2**24, manager.get_loss_scale()
    yield "the loss scale's window", 2000, manager.scale_window


def layers():
    norm = nn.BatchNorm1d(1).set_train()
    norm(tensor([[0], [2]]))
    yield "BatchNorm's share of a new mean", 0.1, norm.moving_mean.item()
    yield "BatchNorm's variance of 0 and 2", 2.0, (norm.moving_variance.item() - 0.9) / 0.1
    yield "LayerNorm's eps", 1e-7, (1e-4 / nn.LayerNorm((2,))(tensor([[1e-4, -1e-4]]))[0, 0].item()) ** 2 - 1e-8
    yield "what Dropout(0.1) keeps", 0.1, (nn.Dropout(0.1).set_train()(ops.ones(400_000)).asnumpy() != 0).mean()
    yield "GELU(-3), which is -0.00405 with erf", -0.003637, nn.GELU()(tensor([-3])).item()
    yield "LeakyReLU's slope", 0.2, -nn.LeakyReLU()(tensor([-1])).item()
    images = ops.ones((1, 4, 8, 8))
    yield "the side after MaxPool2d(2)", 7, nn.MaxPool2d(2)(images).shape[-1]
    convolution = nn.Conv2d(4, 200, 5)
    yield "the side after Conv2d", 8, convolution(images).shape[-1]
    yield "Conv2d has a bias", False, convolution.bias is not None
    dense = nn.Dense(100, 200)
    yield "Dense's weight", "(200, 100)", str(dense.weight.shape)
    yield "Dense's deviation", 300**-0.5, dense.weight.asnumpy().std().item()
    yield "Conv2d's deviation", 300**-0.5, convolution.weight.asnumpy().std().item()
    yield "Embedding's deviation", 0.01, nn.Embedding(200, 100).embedding_table.asnumpy().std().item()
    yield "a cell starts in training mode", False, dense.training
    scores, labels = ops.ones((3, 2)), ms.Tensor([0, 1, 0], ms.int32)
    yield "CrossEntropyLoss", np.log(2), nn.CrossEntropyLoss()(scores, labels).item()
    yield "SoftmaxCrossEntropyWithLogits's values", 3, nn.SoftmaxCrossEntropyWithLogits(True)(scores, labels).size
    unused = ms.grad(ops.sum, None, [dense.bias])(scores)[0]
    yield "an unused parameter's gradient", 0.0, unused.abs().sum().item()


def data():
    order = list(range(16))
    for name, samples in (
        ("NumpySlicesDataset", ms.dataset.NumpySlicesDataset(order)),
        ("GeneratorDataset", ms.dataset.GeneratorDataset(order, ["x"])),
    ):
        yield f"{name} shuffles", True, [row[0].item() for row in samples] != order


if __name__ == "__main__":
    ms.set_seed(1)
    print(json.dumps([*optimizers(), *layers(), *data()]))
