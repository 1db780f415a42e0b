"""Doing what a fix says, with the value that it names, removes the fault."""

import json
import re
import sys
from pathlib import Path

import pytest

sys.path.append(str(Path(__file__).resolve().parents[2] / "zoo"))
import forked
import score

NAMES_A_VALUE = re.compile(r"\bset \S+ ?=|bias=|\(parameters, \d|(with|by|at|norm of) \d[\d.e-]*[ ,;.](?!- beta)")
# Each of these has a second fault, whose fix names no value.
WITH_ANOTHER_FAULT = ("two_init_and_eps", "two_norm_eps_and_schedule", "two_shuffle_and_decay")


def record_fixed(fixes, folder):
    runs = []
    for case, findings in fixes:
        run = folder / case.name / "fixed"
        arguments = (json.dumps(findings), str(case.script), "0")
        runs.append(forked.Run(score.ZOO / "run_fixed.py", arguments, run, run, case.ranks[1]))
    statuses = forked.run_all(runs, score.modules_of([case for case, _ in fixes]), jobs=2)
    assert [run.stderr for run, status in zip(runs, statuses) if status != 0] == []
    return [
        score.report_of("diff", score.operands(folder, case, 0)[0], f"{run.recording}@{case.ranges[1]}".rstrip("@"))
        for (case, _), run in zip(fixes, runs)
    ]


def valued(report):
    return [finding for finding in report["findings"] if NAMES_A_VALUE.search(finding["fix"])]


@pytest.mark.parametrize(
    ("patterns", "fewest"),
    [(("adam_beta2", "gan_leaky_slope", "clip_by_value"), 3), pytest.param(("faults/*",), 40, marks=pytest.mark.long)],
)
def test_a_fix_that_names_a_value_mends_its_fault(tmp_path, patterns, fewest):
    cases = score.find_cases(*patterns)
    fixes = [(each.case, valued(each.report)) for each in score.evaluate(cases, [0], tmp_path) if valued(each.report)]
    assert len(fixes) >= fewest
    left = {}
    while fixes:
        again = []
        for (case, findings), report in zip(fixes, record_fixed(fixes, tmp_path)):
            # A report names only the first of the parameters that need a group of their own.
            is_partial = "only for these" in findings[-1]["fix"] and len(findings) < findings[0]["count"]
            if is_partial and valued(report):
                again.append((case, findings + valued(report)))
            elif case.name in WITH_ANOTHER_FAULT:
                assert len(report["findings"]) == 1, report
                assert not valued(report), report
            elif report["verdict"] not in ("identical", "rounding"):
                left[case.name] = report["findings"] or report["notes"]
        fixes = again
    assert left == {}
