"""The native module."""

import enum
from collections.abc import Sequence

# Fingerprints: python/bindings/fingerprint.cc

class Role(enum.Enum):
    parameter = 1
    activation = 2
    batch = 3
    probes = 4

class Statistics:
    count: int
    zeros: int
    nans: int
    infs: int
    sum_squares: float
    min: float
    max: float

class SampleSummary:
    hash: int
    sum: float
    sum_squares: float

class Shard:
    offset: list[int]
    shape: list[int]

class Grid:
    samples: int
    rows: int
    columns: int
    cells: list[float]

class Fingerprint:
    role: Role
    dtype: str
    shape: list[int]
    shard: Shard | None
    hash: int
    statistics: Statistics
    grid: Grid
    samples: list[SampleSummary]
    probes: list[float]
    terms: int

class Assembly:
    fingerprint: Fingerprint
    grid_size: tuple[int, int]
    def __init__(
        self,
        dtype: str,
        shape: Sequence[int],
        strides: Sequence[int],
        role: Role,
        batch_size: int,
        global_shape: Sequence[int] | None,
        offset: Sequence[int] | None,
    ) -> None: ...
    def blocks(self) -> list[tuple[int, list[int], list[int], tuple[int, int, int]]]: ...
    def probe_offsets(self) -> list[int]: ...
    def add(self, first_sample: int, reals: Sequence[float], integers: Sequence[int], /) -> None: ...
    def finish(self, probe_bits: Sequence[int], /) -> None: ...

def take_fingerprint(
    tensor: object,
    dtype: str,
    role: Role,
    batch_size: int = 0,
    global_shape: Sequence[int] | None = None,
    offset: Sequence[int] | None = None,
    sparse_rows: object | None = None,
) -> Fingerprint: ...
def is_known_dtype(name: str, /) -> bool: ...
def column_keys(first: int, count: int, /) -> bytearray: ...
def row_keys(first: int, count: int, /) -> bytearray: ...
def column_signs(role: Role, first: int, count: int, /) -> bytearray: ...
def row_signs(role: Role, first: int, count: int, /) -> bytearray: ...
