"""Where a step's time went, and how much memory the process held at its end."""

from __future__ import annotations

import collections
import contextlib
import os
import time

from .._environment.facts import Value
from .._environment.numerics import framework_modules

_PAGE = os.sysconf("SC_PAGE_SIZE")


class Clock:
    """The host's time. Work that a device has only queued counts where the host waits for it."""

    def __init__(self) -> None:
        self.phase = "setup"
        self.step = 0
        self.beats = 0  # grows for as long as the program gets on
        self.recent: collections.deque[float] = collections.deque(maxlen=8)  # the last steps' lengths
        self._since = 0.0
        self._waited = 0.0
        self._computed: tuple[float, float] | None = None  # when, and the wait until then
        self._spent: dict[str, float] = collections.defaultdict(float)

    def enter(self, phase: str, credit: str | None = None) -> None:
        """`credit` is what the time since the last call was spent on, if that is only known now."""
        now = time.perf_counter()
        if self.phase != "setup":
            self._spent[credit or self.phase] += now - self._since - self._waited
            self._spent["communication"] += self._waited
        self.phase, self._since, self._waited = phase, now, 0.0
        self.beats += 1

    def note_wait(self, seconds: float) -> None:
        self._waited += seconds
        self.beats += 1

    def note_computed(self) -> None:
        """A backward pass has all its gradients. What is left of it is the wait for their reduction."""
        self._computed = (time.perf_counter(), self._waited)

    def note_reduced(self) -> None:
        if self._computed is not None:
            (since, waited), self._computed = self._computed, None
            self._waited = waited + time.perf_counter() - since

    def take_step(self) -> dict[str, Value]:
        """In microseconds."""
        spent, self._spent = self._spent, collections.defaultdict(float)
        self.recent.append(sum(spent.values()))
        return {f"@{phase}": round(seconds * 1e6) for phase, seconds in spent.items() if seconds > 0}


def memory() -> dict[str, int]:
    """In bytes. The host's leaves out mapped files and shared memory, which grow as a data set is read."""
    found = {}
    with contextlib.suppress(OSError, ValueError), open("/proc/self/statm", "rb", buffering=0) as file:
        _, resident, shared = map(int, file.read(200).split()[:3])
        found["@host"] = (resident - shared) * _PAGE
    with contextlib.suppress(Exception):  # a release that is too old for its adapter
        for module in framework_modules():
            found.update(module.device_memory())
    return found
