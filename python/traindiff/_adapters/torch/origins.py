"""Which micro-batch a backward pass belongs to. A pipeline runs several forwards before the first backward."""

from __future__ import annotations

import bisect
from collections.abc import Iterable
from typing import NamedTuple

from ..models import Model
from . import graph, internals
from .internals import Node

# A script that never updates is one endless step.
_MOST_CALLS = 65536


class Origin(NamedTuple):
    micro_batch: int
    batch_sizes: tuple[int, ...]


class Origins:
    """The autograd nodes that each top-level call of a step made."""

    def __init__(self) -> None:
        self._bounds: list[int] = []  # where each call's sequence numbers start and end
        self._origins: list[Origin] = []
        self._models: dict[int, dict[Model, None]] = {}

    def add(self, first_node: int, origin: Origin, model: Model) -> None:
        end = internals.next_sequence_number()
        if end == first_node:
            return
        # Each thread numbers its nodes from 0.
        if len(self._origins) >= _MOST_CALLS or (self._bounds and first_node < self._bounds[-1]):
            self._bounds, self._origins, self._models = [], [], {}
        self._bounds += (first_node, end)
        self._origins.append(origin)
        self._models.setdefault(origin.micro_batch, {})[model] = None

    def of(self, roots: Iterable[Node]) -> Origin | None:
        """None unless all ways back from these nodes lead to one micro-batch."""
        found = {self._at(node) for node in graph.nearby(roots, lambda node: self._at(node) is None)} - {None}
        return found.pop() if len(found) == 1 else None

    def models(self, origin: Origin) -> list[Model]:
        return list(self._models.get(origin.micro_batch, ()))

    def _at(self, node: Node) -> Origin | None:
        place = bisect.bisect_right(self._bounds, internals.sequence_number(node))
        return self._origins[place // 2] if place % 2 else None
