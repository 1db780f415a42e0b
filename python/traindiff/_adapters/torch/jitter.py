"""Nudges weights by the least that their type allows, to measure what rounding alone does to a run."""

from __future__ import annotations

import torch

from .readable import as_integers


def nudge(values: torch.Tensor, seed: int) -> None:
    """Move each value to the next one up or down, in place. Zeros stay, and nothing becomes or stops being finite."""
    if not values.is_floating_point():
        return
    generator = torch.Generator().manual_seed(seed)
    bits = as_integers(values)
    steps = torch.randint(2, values.shape, generator=generator, dtype=bits.dtype, device="cpu") * 2 - 1
    # In a sign-and-magnitude format, neighbouring values are neighbouring integers.
    moved = bits + steps.to(values.device)
    before, after = values, moved.view(values.dtype)
    if values.element_size() == 1:  # few operators take 8-bit floats
        before, after = before.float(), after.float()
    bits.copy_(torch.where((before != 0) & before.isfinite() & after.isfinite(), moved, bits))
