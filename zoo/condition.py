"""A precision, a kernel and a time for the fault, under which a case can be run without an edit to its script."""

from dataclasses import dataclass, replace

PRECISIONS = ("float32", "autocast", "bfloat16", "float16")
UNITS = {"float32": 2.0**-24, "autocast": 2.0**-8, "bfloat16": 2.0**-8, "float16": 2.0**-11}
LATE_STEP = 40  # Twice as far as a default recording's first detailed steps go.
LATE_RUN = 50  # steps


@dataclass(frozen=True)
class Condition:
    precision: str
    kernel: bool = False  # b also has a harmless kernel change, from step 0.
    late: bool = False
    compiled: bool = False  # b's models are compiled with Inductor.

    def __str__(self) -> str:
        return self.precision + "+kernel" * self.kernel + "+late" * self.late + "+compiled" * self.compiled

    @staticmethod
    def parse(name: str) -> "Condition":
        return {str(condition): condition for condition in ALL}[name]

    @property
    def same_kernel(self) -> "Condition":
        return replace(self, kernel=False, compiled=False)


ALL = [
    Condition(precision, kernel, late) for late in (False, True) for kernel in (False, True) for precision in PRECISIONS
] + [Condition(precision, compiled=True) for precision in ("float32", "autocast")]
