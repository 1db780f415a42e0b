"""The zoo with one seed, and without the pairs that compile. `make zoo` runs it all."""

import dataclasses
import sys
from pathlib import Path

import pytest

sys.path.append(str(Path(__file__).resolve().parents[2] / "zoo"))
import score

# These take seconds each, to compile.
SLOW = ("compiled_block", "compiled_model")
CASES = [case for case in score.find_cases() if case.name not in SLOW]

# Its module is found, but nothing outside the module shows that a product inside it ran in bfloat16.
CAUSE_NEEDS_LEVEL_OP = {"rotary_angles_under_autocast": "model.forward"}

pytestmark = pytest.mark.xdist_group("zoo")


@pytest.fixture(scope="module")
def folder(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("zoo")
    chosen = {item.callspec.params["case"].name for item in request.session.items if item.module is request.module}
    score.record([case for case in CASES if case.name in chosen], [0], folder)
    return folder


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.name)
def test_the_report_has_exactly_the_expected_findings(case, folder):
    result = score.compare(case, 0, folder)
    if case.name in CAUSE_NEEDS_LEVEL_OP:
        expected = [case.expected[0] | {"cause": CAUSE_NEEDS_LEVEL_OP[case.name]}]
        result = dataclasses.replace(result, case=dataclasses.replace(case, expected=expected))
    assert result.is_exact, score.describe(result)
    assert all(finding["summary"] and finding["fix"] for finding in result.findings)


@pytest.mark.parametrize(
    "case", score.find_cases("gpt2_gelu", "llama_norm_eps*", "*2_attention*", "llama_attention*"), ids=lambda c: c.name
)
def test_values_alone_give_the_same_answer(case, folder):
    result = score.compare(case, 0, folder, attributes=False)
    assert result.is_exact, score.describe(result)
    assert result.verdict == ("diverged" if case.expected else "rounding")
