"""What data loaders can tell of why batches differ: how each epoch starts, and whether workers draw alike."""

from __future__ import annotations

import collections
import contextlib
import functools
import mmap
import os
import pickle
import random
import struct
import sys
import zlib
from typing import Any, Callable

import torch

from ..._core import Kind
from ..._session import Attributes, Session, sessions
from . import internals

_FIRST_INDICES = 4

# A worker's note: its parent's pid, a hash of a generator's state before it first drew, and the generator's name.
_NOTE = struct.Struct("<II56s")
_WORKERS = 16
_GENERATORS = 8

# Shared with forked workers, which have no recording of their own. Workers that are spawned can't reach it.
_notes = mmap.mmap(-1, _NOTE.size * _WORKERS * _GENERATORS)

# Epochs begin before the forward pass that says which step they belong to.
_epochs: collections.deque[Attributes] = collections.deque(maxlen=16)


def install() -> None:
    iterator, fetchers = internals.loader_classes()
    iterator._next_index = _noting_epochs(iterator._next_index)
    for fetcher in fetchers:
        fetcher.fetch = _noting_draws(fetcher.fetch)
    os.register_at_fork(after_in_child=_epochs.clear)


def record(session: Session, detailed: bool) -> None:
    while _epochs:
        session.emit(Kind.loader, "", "epoch", _epochs.popleft())
    if not detailed or not _notes[:].strip(b"\0"):
        return
    notes = collections.Counter(note for note in _NOTE.iter_unpack(_notes[:]) if note[0] == os.getpid())
    for (_, _, name), workers in notes.items():
        if workers > 1:
            session.emit(Kind.loader, "", "workers", {"@generator": name.rstrip(b"\0").decode(errors="replace")})


def _noting_epochs(next_index: Callable[[Any], object]) -> Callable[[Any], object]:
    @functools.wraps(next_index)
    def wrapper(iterator: Any) -> object:
        index = next_index(iterator)
        if sessions:
            with contextlib.suppress(Exception):  # a sampler or a data set can be anything
                size = internals.epoch_size(iterator)
                indices = (index if isinstance(index, (list, tuple)) else [index])[:_FIRST_INDICES]
                if size is not None and all(type(each) is int for each in indices):
                    _epochs.append({"@size": size, "@first": " ".join(map(str, indices))})
        return index

    internals.keep_from_compiler(wrapper)
    return wrapper


def _noting_draws(fetch: Callable[[Any, object], object]) -> Callable[[Any, object], object]:
    @functools.wraps(fetch)
    def wrapper(fetcher: Any, index: object) -> object:
        worker = torch.utils.data.get_worker_info()
        if worker is None or worker.id >= _WORKERS or vars(fetcher).setdefault("_traindiff_seen", False):
            return fetch(fetcher, index)
        fetcher._traindiff_seen = True
        before = _states(fetcher.dataset)
        batch = fetch(fetcher, index)
        after = _states(fetcher.dataset)
        drawn = [(name, state) for name, state in before.items() if after.get(name) != state][:_GENERATORS]
        notes = b"".join(_NOTE.pack(os.getppid(), state, name.encode(errors="replace")) for name, state in drawn)
        size = _NOTE.size * _GENERATORS
        _notes[worker.id * size : (worker.id + 1) * size] = notes.ljust(size, b"\0")
        return batch

    return wrapper


def _states(dataset: object) -> dict[str, int]:
    """Hashes of the global generators' states, and of those that the data set holds."""
    generators: dict[str, object] = {
        "Python's generator": random.getstate(),
        "PyTorch's generator": torch.default_generator,
    }
    kinds: tuple[type, ...] = (random.Random, torch.Generator)
    numpy_random = sys.modules.get("numpy.random")
    if numpy_random is not None:
        generators["NumPy's generator"] = numpy_random.get_state(legacy=False)
        kinds += (numpy_random.Generator, numpy_random.RandomState)
    held = getattr(dataset, "__dict__", {}).items()
    generators.update((f"the data set's {key}", value) for key, value in held if isinstance(value, kinds))
    states = {}
    for name, generator in generators.items():
        with contextlib.suppress(Exception):  # random.SystemRandom has no state
            state = generator.get_state().tolist() if isinstance(generator, torch.Generator) else generator
            states[name] = zlib.crc32(pickle.dumps(state))
    return states
