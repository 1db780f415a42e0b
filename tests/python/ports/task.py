"""What each `on_FRAMEWORK.py` trains, with SGD with momentum and cross-entropy:

    embed (Embedding), a mean over tokens, norm (LayerNorm, eps 1e-5), square (Linear), tanh, drop, head (Linear)

`square` has the same shape whether or not it is transposed. Each program prints its losses in hexadecimal.
"""

import argparse

import numpy as np

VOCABULARY, WIDTH, CLASSES = 20, 12, 5
STEPS, BATCH, LENGTH = 4, 8, 3
RATE, MOMENTUM = 0.1, 0.9


def options():
    parser = argparse.ArgumentParser()
    parser.add_argument("--seed", type=int, default=0, help="of the framework: starting weights and dropout masks")
    parser.add_argument("--data", type=int, default=0, help="the seed of the batches")
    parser.add_argument("--dropout", type=float, default=0.0)
    parser.add_argument("--load", help="start from this checkpoint, in the framework's own format")
    return parser.parse_args()


def batches(seed):
    random = np.random.default_rng(seed)
    return [
        (random.integers(VOCABULARY, size=(BATCH, LENGTH)), random.integers(CLASSES, size=BATCH)) for _ in range(STEPS)
    ]


def report(loss):
    print("loss", float(loss).hex())
