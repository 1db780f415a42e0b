"""Every case is run as `python NAME.py a|b SEED`, where a is the reference."""

import argparse
import random

import numpy as np
import torch


def start():
    """Seeds every generator, and returns whether this is run b, and the seed."""
    parser = argparse.ArgumentParser()
    parser.add_argument("run", choices=["a", "b"])
    parser.add_argument("seed", type=int)
    arguments = parser.parse_args()
    random.seed(arguments.seed)
    np.random.seed(arguments.seed)
    torch.manual_seed(arguments.seed)
    return arguments.run == "b", arguments.seed
