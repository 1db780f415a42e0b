"""One case under one condition: its runs, whether it counts, and what a right report holds."""

import functools
import pickle
import shlex
import sys
from collections import defaultdict
from dataclasses import dataclass, replace
from pathlib import Path

import forked
import score
from condition import LATE_RUN, LATE_STEP, UNITS, Condition
from effect import effect
from script_traits import traits_of

RUNNER = score.ZOO / "run_under.py"


@dataclass(frozen=True)
class Pair:
    case: score.Case
    seed: int
    condition: Condition
    folder: Path

    def __str__(self) -> str:
        return f"{self.case.name} seed {self.seed}, {self.condition}"

    @property
    def same_kernel(self) -> "Pair":
        return replace(self, condition=self.condition.same_kernel)

    def arguments(self, side: str) -> tuple[str, ...]:
        condition = self.condition if side == "b" else self.condition.same_kernel
        return str(condition), str(self.case.script), side, str(self.seed)

    def command(self, side: str) -> str:
        return shlex.join([sys.executable, str(RUNNER), *self.arguments(side)])

    def path(self, side: str) -> Path:
        """A condition and the same with another kernel share a's recording."""
        return self.folder / self.case.name / str(self.seed) / self.arguments(side)[0] / side

    def run(self, side: str) -> forked.Run:
        path = self.path(side)
        return forked.Run(RUNNER, (*self.arguments(side), "--save", str(path.with_suffix(".plain"))), path, path)

    @property
    def runs(self) -> list[forked.Run]:
        """b is also run with a's kernels, which shows whether the fault changes anything, and from which step."""
        return [self.run("a"), self.same_kernel.run("b"), self.run("b")]

    @property
    def operands(self) -> list[str]:
        steps = dict(zip("ab", self.case.ranges, strict=True))
        return [f"{self.path(side)}@{steps[side]}" if steps[side] else str(self.path(side)) for side in "ab"]

    @property
    def is_in_model(self) -> bool:
        first = self.case.expected[0]
        return "where" in first and any(cause.startswith("model.") for cause in score.alternatives(first["cause"]))

    @property
    def left_out_by_source(self) -> str | None:
        traits = traits_of(self.case.script)
        if traits.sets_precision:
            return "it sets its own precision"
        if traits.compiles:
            return "it is compiled"
        if self.condition.compiled and self.case.expected and not self.is_in_model:
            return "its fault is not in the model's forward or backward code"
        if self.condition != self.condition.same_kernel and any(self.case.ranges):
            return "b would resume from weights that its own kernels have trained"
        if self.condition.late and (any(self.case.ranges) or not traits.can_be_lengthened):
            return "it can't be run for longer"
        if self.condition.late and self.case.expected and not traits.flag_is_in_loop:
            return "it can't begin late"
        return None

    @property
    def left_out_by_runs(self) -> str | None:
        if not all(score.finished_mark(run.recording).exists() for run in self.runs):
            return "a run fails"
        a, b, conditioned_b = map(_plain, self.runs)
        if self.condition.late:
            if min(len(a["hashes"]), len(b["hashes"])) < LATE_RUN:
                return "it can't be run for longer"
            if self.case.expected and not (b["late"] and (self.first_other_step or 0) >= LATE_STEP):
                return "it can't begin late"
        if self.case.expected and a["hashes"] == b["hashes"]:
            return "the fault changes no bit"
        if self.condition.kernel and b["hashes"] == conditioned_b["hashes"]:
            return "the other kernel changes no bit"
        return None

    @property
    def first_other_step(self) -> int | None:
        a, b = (_plain(run)["hashes"] for run in self.runs[:2])
        return next((step for step, pair in enumerate(zip(a, b, strict=False)) if pair[0] != pair[1]), None)

    @property
    def expected(self) -> list[dict]:
        """A late fault is right at the first step with other bits. A label that allows two steps still does."""
        if not self.condition.late:
            return self.case.expected
        step = self.first_other_step
        return [
            expected | {"step": [step - 1, step] if isinstance(expected["step"], list) else step}
            for expected in self.case.expected
        ]

    def run_for_effect(self, side: str) -> forked.Run:
        in_float32 = replace(self, condition=Condition("float32", late=self.condition.late))
        steps = sorted({step for expected in self.expected for step in score.alternatives(expected["step"])})
        if side == "b" and any(self.case.ranges):  # The labels count a's steps.
            first_a, first_b = (int(text.partition(":")[0] or 0) for text in self.case.ranges)
            steps = [step - first_a + first_b for step in steps]
        path = in_float32.path(side).with_name("-".join(map(str, [side, "steps", *steps])))
        options = ("--save", str(path.with_suffix(".plain")), "--values", *map(str, steps))
        return forked.Run(RUNNER, (*in_float32.arguments(side), *options), path)

    @property
    def effect_in_units(self) -> float:
        a, b = (_plain(self.run_for_effect(side))["tensors"].values() for side in "ab")
        return max(map(effect, a, b)) / UNITS[self.condition.precision]


@functools.lru_cache(maxsize=8)
def _plain(run: forked.Run) -> dict:
    return pickle.loads(run.output.with_suffix(".plain").read_bytes())


def run_once(runs: list[tuple[score.Case, forked.Run]], *, reuse: bool, jobs: int) -> None:
    """Marks how each run ends. With `reuse`, one that failed is not tried again either."""
    by_modules = defaultdict(dict)  # A server that has imported transformers takes longer to fork.
    for case, run in runs:
        if not (reuse and _has_ended(run)):
            compiles = Condition.parse(run.arguments[0]).compiled
            by_modules[(*score.modules_of([case]), *["compiling"] * compiles)][run] = None
            for mark in _marks(run):
                mark.unlink(missing_ok=True)
    for modules, own in by_modules.items():
        for run, status in zip(own, forked.run_all(list(own), (*modules, RUNNER.stem), jobs), strict=True):
            _marks(run)[status != 0].touch()


def _marks(run: forked.Run) -> tuple[Path, Path]:
    return score.finished_mark(run.output), run.output.with_suffix(".failed")


def _has_ended(run: forked.Run) -> bool:
    return any(mark.exists() for mark in _marks(run))
