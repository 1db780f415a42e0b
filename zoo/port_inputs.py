"""What an original and its port are both given: starting weights and batches, in NumPy. It imports no framework.

Weights have PyTorch's names and layouts, for the models in `originals.py`.
"""

import argparse

import numpy as np

STEPS, BATCH = 10, 8
FEATURES, WIDTH, CLASSES = 12, 20, 5
CHANNELS, SIDE = 6, 8
VOCABULARY, LENGTH, HIDDEN, HEADS, INNER, LAYERS = 40, 10, 16, 2, 24, 2


def start():
    """Returns whether this is run b, the port, and the seed."""
    parser = argparse.ArgumentParser()
    parser.add_argument("run", choices=["a", "b"])
    parser.add_argument("seed", type=int)
    arguments = parser.parse_args()
    return arguments.run == "b", arguments.seed


def features(seed, steps=STEPS, batch=BATCH):
    """A list of (float32 inputs, int64 targets), as are `images` and `tokens`."""
    random = np.random.default_rng([seed, 1])
    return [
        (random.standard_normal((batch, FEATURES), "f"), random.integers(CLASSES, size=batch)) for _ in range(steps)
    ]


def images(seed, steps=STEPS, batch=BATCH):
    random = np.random.default_rng([seed, 2])
    shape = (batch, 3, SIDE, SIDE)
    return [(random.standard_normal(shape, "f"), random.integers(CLASSES, size=batch)) for _ in range(steps)]


def tokens(seed, steps=STEPS, batch=BATCH):
    texts = np.random.default_rng([seed, 3]).integers(VOCABULARY, size=(steps, batch, LENGTH + 1))
    return [(text[:, :-1].copy(), text[:, 1:].copy()) for text in texts]


class _Weights(dict):
    """No two tensors are equal, and none is all zeros or ones, so a weight in the wrong place shows."""

    def __init__(self, seed):
        super().__init__()
        self.random = np.random.default_rng([seed, 0])

    def draw(self, name, shape, deviation, mean=0.0):
        self[name] = self.random.normal(mean, deviation, shape).astype("f")

    def layer(self, name, *shape, bias=True):
        self.draw(f"{name}.weight", shape, np.prod(shape[1:]) ** -0.5)
        if bias:
            self.draw(f"{name}.bias", shape[0], 0.1)

    def norm(self, name, size):
        self.draw(f"{name}.weight", size, 0.1, mean=1.0)
        self.draw(f"{name}.bias", size, 0.1)


def mlp_weights(seed):
    weights = _Weights(seed)
    weights.layer("fc1", WIDTH, FEATURES)
    weights.layer("fc2", WIDTH, WIDTH)
    weights.layer("head", CLASSES, WIDTH)
    return dict(weights)


def conv_net_weights(seed):
    """Running statistics are left at their defaults."""
    weights = _Weights(seed)
    weights.layer("conv1", CHANNELS, 3, 3, 3)
    weights.norm("bn1", CHANNELS)
    weights.layer("conv2", CHANNELS, CHANNELS, 3, 3, bias=False)
    weights.norm("bn2", CHANNELS)
    weights.layer("head", CLASSES, CHANNELS)
    return dict(weights)


def transformer_weights(seed, *, fused=True):
    """Unless `fused`, each `qkv` comes as its three parts: `q`, `k` and `v`."""
    weights = _Weights(seed)
    weights.draw("embed.weight", (VOCABULARY, HIDDEN), 0.1)
    weights.draw("positions", (LENGTH, HIDDEN), 0.1)
    for index in range(LAYERS):
        block = f"layers.{index}"
        weights.norm(f"{block}.norm1", HIDDEN)
        weights.layer(f"{block}.attention.qkv", 3 * HIDDEN, HIDDEN)
        weights.layer(f"{block}.attention.out", HIDDEN, HIDDEN)
        weights.norm(f"{block}.norm2", HIDDEN)
        weights.layer(f"{block}.up", INNER, HIDDEN)
        weights.layer(f"{block}.down", HIDDEN, INNER)
    weights.norm("norm", HIDDEN)
    weights.layer("head", VOCABULARY, HIDDEN, bias=False)
    for name in [name for name in weights if ".qkv." in name and not fused]:
        for letter, part in zip("qkv", np.split(weights.pop(name), 3), strict=True):
            weights[name.replace("qkv", letter)] = part
    return dict(weights)
