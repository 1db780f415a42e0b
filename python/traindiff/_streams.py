"""One step's kept batches or masks, dealt out again in whatever micro-batches another run asks for.

A stream is all that one argument, one loss or one dropout got during the step.
"""

from __future__ import annotations

import math
from collections.abc import Sequence

from ._kept import Kept, Spec


class Stream:
    def __init__(self, name: str) -> None:
        self.name = name
        self.pieces: list[Kept] = []
        self._piece = 0
        self._offset = 0  # elements of that piece that are dealt

    @property
    def next(self) -> Spec:
        """The piece that is dealt next, or the last one."""
        return self.pieces[min(self._piece, len(self.pieces) - 1)].spec

    @property
    def dealt(self) -> int:
        return sum(piece.spec.elements for piece in self.pieces[: self._piece]) + self._offset

    @property
    def left(self) -> int:
        return sum(piece.spec.elements for piece in self.pieces[self._piece :]) - self._offset

    def take(self, elements: int) -> bytearray | None:
        """None, with nothing taken, if too few are left."""
        if elements > self.left or len({piece.spec.dtype for piece in self.pieces}) > 1:
            return None
        data = bytearray()
        while elements:
            piece = self.pieces[self._piece]
            count = min(elements, piece.spec.elements - self._offset)
            data += piece.read(self._offset, count)
            elements -= count
            self._offset += count
            if self._offset == piece.spec.elements:
                self._piece, self._offset = self._piece + 1, 0
        return data

    def take_rows(self, shape: Sequence[int]) -> bytearray | None:
        """Cuts and joins pieces along the first axis. None if their other axes are not those of `shape`."""
        elements = math.prod(shape)
        reached = -self._offset
        for piece in self.pieces[self._piece :]:
            if reached >= elements:
                break
            if piece.spec.shape[1:] != tuple(shape[1:]):
                return None
            reached += piece.spec.elements
        return self.take(elements)


def piece_name(number: int, stream: str) -> str:
    """Names must be unique within a file."""
    return f"{number}/{stream}"


def streams_in(parts: Sequence[Sequence[Kept]]) -> dict[str, Stream]:
    """In the order in which they began."""
    streams: dict[str, Stream] = {}
    for part in parts:
        for kept in part:
            name = kept.spec.name.partition("/")[2]
            streams.setdefault(name, Stream(name)).pieces.append(kept)
    return streams
