"""`record --pin` for PaddlePaddle. Its data workers take their seed from NumPy's generator."""

from __future__ import annotations

from collections.abc import Sequence

import paddle

from ..._environment import experiment
from ..pins import seeds


def apply(pins: Sequence[str]) -> None:
    if "framework" in pins:
        paddle.seed(seeds().own_seed() % 2**63)
    if "deterministic" in pins:
        flags = {"cpu_deterministic": True, "cudnn_deterministic": True, "cudnn_exhaustive_search": False}
        experiment.held.update((f"paddle.FLAGS_{name}", value) for name, value in flags.items())
        experiment.held["paddle.FLAGS_embedding_deterministic"] = 1
        experiment.hold_settings()
