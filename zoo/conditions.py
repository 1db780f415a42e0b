"""Scores the zoo's one-process cases under each condition, and prints the table of docs/accuracy.md.

A condition is a precision (float32, autocast, bfloat16 or float16), with `+kernel` if b also has a harmless kernel
change, and with `+late` if the fault begins at step 40. With `+compiled`, b is compiled. run_under.py
applies it. A pair is left out by its source or by its runs' own bits, never by a report:
conditioned_pair.py has those rules.

A fault is placed if the first finding has the cause, step and place of its EXPECT. In compiled code that place may be
in the finding's span, if the span has fewer modules than one block of the zoo's decoder. One that passes with exit 0 is
large if its effect, as effect.py measures it, is over 4 rounding units of the condition's precision.
"""

import argparse
import itertools
import sys
import tempfile
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from pathlib import Path

import score
from condition import ALL, LATE_RUN, Condition
from conditioned_pair import Pair, run_once

LARGE_EFFECT = 4  # rounding units
# Small models train without a loss scale, and with Adam's epsilon, only where the range is float32's.
DEFAULT_CONDITIONS = [condition for condition in ALL if condition.precision != "float16" and not condition.compiled]
MOST_IN_SPAN = 6  # modules


@dataclass
class Scored:
    pair: Pair
    diff: score.Result
    effect: float | None = None  # In rounding units, of a fault that passed.
    investigation: score.Result | None = None

    @property
    def is_fault(self) -> bool:
        return bool(self.pair.case.expected)

    @property
    def outcome(self) -> str:
        return outcome_of(self.diff)

    @property
    def is_large(self) -> bool:
        return self.effect is not None and self.effect > LARGE_EFFECT

    @property
    def is_right(self) -> bool:
        return self.outcome == ("placed" if self.is_fault else "passed")


def is_in_span(result: score.Result) -> bool:
    first = result.findings[0]
    span = set(first["evidence"]["span"].split(",")) if "span" in first["evidence"] else set()
    places = [first | {"where": name} for name in span if len(span) <= MOST_IN_SPAN]
    return any(score.matches(place, expected) for place in places for expected in result.case.expected)


def outcome_of(result: score.Result) -> str:
    if result.verdict == "diverged" and (result.first_is_right or is_in_span(result)):
        return "placed"
    return "passed" if result.verdict in ("identical", "rounding") else result.verdict


def diff(pair: Pair) -> Scored:
    report = score.report_of("diff", *pair.operands)
    return Scored(pair, score.Result(replace(pair.case, expected=pair.expected), pair.seed, report))


def investigate(entry: Scored) -> score.Result:
    pair = entry.pair
    steps = ["--steps", str(LATE_RUN)] if pair.condition.late else []
    report = score.report_of("investigate", "--a", pair.command("a"), "--b", pair.command("b"), *steps)
    return replace(entry.diff, report=report)


def evaluate(pairs: list[Pair], *, reuse: bool = False, jobs: int = 2) -> tuple[list[Scored], list[tuple[Pair, str]]]:
    """Also gives the pairs that are left out, each with the reason."""
    runs = [(pair.case, run) for pair in pairs if not pair.left_out_by_source for run in pair.runs]
    run_once(runs, reuse=reuse, jobs=jobs)
    reasons = [pair.left_out_by_source or pair.left_out_by_runs for pair in pairs]
    counted = [pair for pair, reason in zip(pairs, reasons, strict=True) if not reason]
    with ThreadPoolExecutor(jobs) as pool:
        scored = list(pool.map(diff, counted))
    passed = [entry for entry in scored if entry.is_fault and entry.outcome == "passed"]
    runs = [(entry.pair.case, entry.pair.run_for_effect(side)) for entry in passed for side in "ab"]
    run_once(runs, reuse=reuse, jobs=jobs)
    for entry in passed:
        entry.effect = entry.pair.effect_in_units
    return scored, [(pair, reason) for pair, reason in zip(pairs, reasons, strict=True) if reason]


def describe(entry: Scored) -> str:
    size = "" if entry.effect is None else f" ({entry.effect:.3g} units{', LARGE' * entry.is_large})"
    lines = [f"{entry.outcome}{size}: {entry.pair}: {score.describe(entry.diff).partition(': ')[2]}"]
    if result := entry.investigation:
        lines.append(f"    investigate: {outcome_of(result)}: {score.describe(result).partition('; ')[2]}")
    return "\n".join(lines)


def share(count: int, total: int) -> str:
    return f"{count} ({count / total:.0%})" if total else "0"


def row(condition: Condition, scored: list[Scored], left_out: int) -> dict[str, object]:
    faults = [entry for entry in scored if entry.is_fault]
    found = Counter(entry.outcome for entry in faults)
    harmless = Counter(entry.outcome for entry in scored if not entry.is_fault)
    # Where `investigate` was not run, `diff` had placed the fault, and its report stands.
    settled = sum(outcome_of(entry.investigation or entry.diff) == "placed" for entry in faults)
    return {
        "condition": str(condition).replace("+", ", "),
        "faults": len(faults),
        "placed": share(found["placed"], len(faults)),
        "`diverged` elsewhere": found["diverged"],
        "`inconclusive`": found["inconclusive"],
        "exit 0": found["passed"],
        f"of those, over {LARGE_EFFECT} units": sum(entry.is_large for entry in faults),
        "placed with `investigate`": share(settled, len(faults)),
        "harmless pairs": harmless.total(),
        "harmless, exit 0": share(harmless["passed"], harmless.total()),
        "harmless, `inconclusive`": harmless["inconclusive"],
        "harmless, `diverged`": harmless["diverged"],
        "left out": left_out,
    }


def table(rows: list[dict[str, object]], columns: list[str]) -> str:
    lines = [columns, ["---"] * len(columns), *([str(cells[column]) for column in columns] for cells in rows)]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def condition_list(text: str) -> list[Condition]:
    chosen = []
    for pattern in text.split(","):
        among = ALL if pattern.startswith("float16") or pattern.endswith("compiled") else DEFAULT_CONDITIONS
        if not (found := [condition for condition in among if fnmatchcase(str(condition), pattern)]):
            raise argparse.ArgumentTypeError(f"no condition matches {pattern!r}; they are {', '.join(map(str, ALL))}")
        chosen += found
    return list(dict.fromkeys(chosen))


def parse_arguments() -> tuple[argparse.Namespace, list[score.Case]]:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("patterns", nargs="*", metavar="NAME_PATTERN", help="such as 'subtle_*' or 'pretrained/*'")
    parser.add_argument(
        "--conditions",
        type=condition_list,
        default=DEFAULT_CONDITIONS,
        help="patterns separated by commas, such as 'bfloat16+kernel,*late' (default: all but float16 and compiled)",
    )
    parser.add_argument("--seeds", type=score.seed_list, default=[0], help="separated by commas (default: 0)")
    parser.add_argument("--keep", type=Path, metavar="DIR", help="keep the recordings as DIR/NAME/SEED/CONDITION/{a,b}")
    parser.add_argument("--reuse", action="store_true", help="run only what --keep's folder doesn't hold yet")
    parser.add_argument(
        "--investigate",
        type=int,
        nargs="?",
        const=0,
        metavar="N",
        help="run `investigate` on the faults that `diff` doesn't place, and on every Nth of the others",
    )
    parser.add_argument("--jobs", type=int, default=2, help="runs at a time (default: 2)")
    parser.add_argument("-v", "--verbose", action="store_true", help="also list the pairs that are right or left out")
    options = parser.parse_args()
    if options.reuse and not options.keep:
        parser.error("--reuse needs --keep DIR, the folder with the earlier recordings")
    if options.jobs < 1:
        parser.error("--jobs must be at least 1")
    try:
        cases = score.find_cases(*options.patterns)
    except ValueError as error:
        parser.error(str(error))
    return options, [case for case in cases if case.ranks == (1, 1) and case.frameworks[1] == "torch"]


def main() -> int:
    options, cases = parse_arguments()
    with tempfile.TemporaryDirectory(prefix="traindiff-zoo-") as scratch:
        folder = (options.keep or Path(scratch)).resolve()
        pairs = [Pair(*choice, folder) for choice in itertools.product(cases, options.seeds, options.conditions)]
        scored, left_out = evaluate(pairs, reuse=options.reuse, jobs=options.jobs)
    if options.investigate is not None:
        faults = [entry for entry in scored if entry.is_fault]
        sample = [entry for entry in faults if entry.is_right][:: options.investigate] if options.investigate else []
        chosen = [entry for entry in faults if not entry.is_right] + sample
        with ThreadPoolExecutor(options.jobs) as pool:
            for entry, result in zip(chosen, pool.map(investigate, chosen), strict=True):
                entry.investigation = result

    for entry in scored:
        if options.verbose or not entry.is_right or (entry.investigation and not entry.investigation.first_is_right):
            print(describe(entry))
    for pair, reason in left_out if options.verbose else ():
        print(f"left out: {pair}: {reason}")
    rows = [
        row(
            condition,
            [entry for entry in scored if entry.pair.condition == condition],
            sum(pair.condition == condition for pair, _ in left_out),
        )
        for condition in options.conditions
    ]
    columns = [column for column in rows[0] if options.investigate is not None or "investigate" not in column]
    print("", table(rows, columns), "", sep="\n")
    for reason, count in Counter(reason for _, reason in left_out).most_common():
        print(f"{count:5} left out because {reason}")
    return int(any(entry.outcome == "error" for entry in scored))


if __name__ == "__main__":
    sys.exit(main())
