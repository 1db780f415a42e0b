"""`record --pin` for MindSpore. It initialises on the host anyway."""

from __future__ import annotations

from collections.abc import Sequence

import mindspore
import numpy

from ..pins import seeds


def apply(pins: Sequence[str]) -> None:
    seed = seeds().own_seed() % 2**32
    if "framework" in pins:
        # Initialisers draw from NumPy's generator, which this seeds too.
        mindspore.set_seed(seed)
        mindspore.manual_seed(seed)
    if "workers" in pins:
        state = numpy.random.get_state()
        mindspore.dataset.config.set_seed(seed)
        numpy.random.set_state(state)
    if "deterministic" in pins:
        mindspore.set_deterministic(True)
