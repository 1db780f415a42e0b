"""Finds a model's parameters in the float32 masters and flat buffers that an optimizer steps in their place.

Nothing links the two but their values.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import torch

from ..names import Named
from ..weak import TensorRef
from . import internals

# Nearly every wrong guess fails on this many values.
_FIRST_VALUES = 16

_Places = list[tuple[str, int]]  # parameters' names, and where each begins


class Masters:
    def __init__(self) -> None:
        self._known: dict[int, tuple[TensorRef, _Places]] = {}

    def gradients(
        self, masters: Sequence[tuple[torch.Tensor, torch.Tensor]], parameters: Sequence[Named]
    ) -> Iterator[tuple[Named, torch.Tensor]]:
        """Each parameter's part of the gradients that come with `masters`."""
        free = {named.name: named for named in parameters if internals.is_plain_block(named.tensor)}
        for master, gradient in masters:
            if not (internals.is_plain_block(master) and internals.is_plain_block(gradient)):
                continue
            known = self._known.get(id(master))
            if known is None or known[0]() is not master:
                known = self._known[id(master)] = (TensorRef(master), _places_in(master, list(free.values())))
            for name, start in known[1]:
                if (named := free.pop(name, None)) is not None:
                    with internals.unobserved():
                        part = gradient.detach().view(-1)[start : start + named.tensor.numel()].view(named.tensor.shape)
                    yield named, part


def _places_in(master: torch.Tensor, parameters: list[Named]) -> _Places:
    places: _Places = []
    start = 0
    with internals.unobserved():
        values = master.detach().view(-1)
        if master.dim() != 1:
            parameters = [named for named in parameters if named.tensor.shape == master.shape]
        while start < len(values):
            index = next((i for i, named in enumerate(parameters) if _begins_with(values[start:], named.tensor)), None)
            if index is None:
                break
            named = parameters.pop(index)
            places.append((named.name, start))
            start += named.tensor.numel()
    return places


def _begins_with(values: torch.Tensor, parameter: torch.Tensor) -> bool:
    own = parameter.detach().view(-1)
    counts = (min(_FIRST_VALUES, len(own)), len(own))
    return 0 < len(own) <= len(values) and all(torch.equal(values[:count].to(own), own[:count]) for count in counts)
