"""This process's place in a PaddlePaddle job, under its own launcher or one that sets torchrun's variables."""

import os

import numpy as np
import paddle

RANK = int(os.environ.get("PADDLE_TRAINER_ID", os.environ.get("RANK", "0")))
WORLD = int(os.environ.get("PADDLE_TRAINERS_NUM", os.environ.get("WORLD_SIZE", "1")))


def join():
    if "PADDLE_TRAINER_ID" not in os.environ:
        # Over gloo the ranks meet at the master's address, and the others are only counted.
        master = f"{os.environ['MASTER_ADDR']}:{os.environ['MASTER_PORT']}"
        os.environ.update(
            PADDLE_TRAINER_ID=str(RANK),
            PADDLE_TRAINERS_NUM=str(WORLD),
            PADDLE_CURRENT_ENDPOINT=master,
            PADDLE_TRAINER_ENDPOINTS=",".join([master] * WORLD),
            PADDLE_DISTRI_BACKEND="gloo",
        )
    paddle.distributed.init_parallel_env()


def share(batches, rank=RANK):
    return [tuple(np.split(values, WORLD)[rank] for values in batch) for batch in batches]


def leave():
    paddle.distributed.barrier()  # A rank that leaves early closes connections that others still read.
