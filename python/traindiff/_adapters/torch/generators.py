"""Notes the random generators' states whenever they have changed. Reading a state draws nothing."""

from __future__ import annotations

import ctypes
import pickle
import random
import sys
import zlib
from typing import Any

import torch

from ..._core import Kind
from ..._session import Session, Value


class Generators:
    def __init__(self, session: Session) -> None:
        self._session = session
        self._devices: dict[torch.device, Any] = {}
        self._last: dict[str, int] = {}

    def add_device(self, device: torch.device) -> None:
        backend = getattr(torch, device.type, None)
        if device.type != "cpu" and hasattr(backend, "get_rng_state"):
            self._devices[device] = backend

    def begin_step(self) -> None:
        """Record every state, so that a step can be read by itself."""
        self._last.clear()
        self.check_all("start")

    def check_all(self, when: str) -> None:
        self.check(when)
        self._note("python", when, hash(random.getstate()[1]))
        numpy_random = sys.modules.get("numpy.random")
        if numpy_random is not None:
            self._note("numpy", when, zlib.crc32(pickle.dumps(numpy_random.get_state(legacy=False))))

    def check(self, when: str) -> None:
        """Only PyTorch's own, which are cheap enough to read around every module."""
        for name, state in self._states():
            self._note(name, when, state, torch.initial_seed() if name == "torch" else None)

    def state(self) -> int:
        """One hash of PyTorch's own."""
        return sum(state for _, state in self._states())

    def _states(self) -> list[tuple[str, int]]:
        states = [("torch", torch.default_generator.get_state())]
        states += [(f"torch.{device.type}", backend.get_rng_state(device)) for device, backend in self._devices.items()]
        return [(name, zlib.crc32(ctypes.string_at(state.data_ptr(), state.numel()))) for name, state in states]

    def _note(self, name: str, when: str, state: int, seed: int | None = None) -> None:
        if self._last.get(name) == state:
            return
        self._last[name] = state
        attributes: dict[str, Value] = {"@state": f"{state & 0xFFFFFFFFFFFFFFFF:x}"}
        if seed is not None:
            attributes["@seed"] = str(seed)
        self._session.emit(Kind.random, name, when, attributes)
