"""Stores the real values that `--keep` asks for."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Callable

from .._kept import KeptWriter, Spec
from .._session import Session
from .._streams import piece_name

# Batches and masks wait in memory for the end of their step, or until they are this large.
_PENDING_BYTES = 1 << 26


class Keeper:
    def __init__(self, session: Session, rank: int) -> None:
        self._session = session
        self._writer = KeptWriter(session.options.folder, rank)
        self._pending: dict[str, list[tuple[Spec, bytes]]] = {}
        self._pending_bytes = 0

    def wants(self, kind: str) -> bool:
        return kind in self._session.options.keep and self._session.recorder.detailed

    def add_weights(self, readers: Sequence[tuple[Spec, Callable[[], bytes]]]) -> None:
        if self.wants("weights"):
            self._writer.write(self._session.recorder.step, "weights", readers)

    def add(self, kind: str, spec: Spec, data: bytes) -> None:
        """The spec's name is that of its stream."""
        pending = self._pending.setdefault(kind, [])
        pending.append((spec._replace(name=piece_name(len(pending), spec.name)), data))
        self._pending_bytes += len(pending[-1][1])
        if self._pending_bytes > _PENDING_BYTES:
            self.flush()

    def flush(self) -> None:
        pending, self._pending, self._pending_bytes = self._pending, {}, 0
        for kind, pieces in pending.items():
            readers = [(spec, functools.partial(bytes, data)) for spec, data in pieces]
            self._writer.write(self._session.recorder.step, kind, readers)
