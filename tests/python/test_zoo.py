"""The quick part of the zoo: a fault for each cause, and as long tests the hardest cases. `make zoo` runs it all."""

import sys
from pathlib import Path

import pytest

sys.path.append(str(Path(__file__).resolve().parents[2] / "zoo"))
import conditions
import score

BY_VALUES = score.find_cases("gpt2_gelu", "llama_norm_eps*", "gpt2_attention*", "llama_attention*")
HARDEST = score.find_cases(
    "two_*",
    "one_ulp_*",
    "*_hand_written",
    "modules_*",
    "loss_scale*",
    "correct_resume",
    "attention_fp16",
    "moe_attention_bf16",
    "clip_never_reached",
    "decay_by_hand",
    "extra_evaluation",
    "samples_permuted",
    "loader_workers",
    "seq2seq_packed_source",
    "gru_state_not_reset",
    "init_buffers_not_loaded",
    "frozen_head_replaced_late",
    "signum_*",
    "yogi_*",
    "unet_mask_*",
)
FOR_EACH_CAUSE = {
    case.expected[0]["cause"]: case
    for case in reversed(score.find_cases("faults/*"))
    if case.ranks == (1, 1) and len(case.expected) == 1 and isinstance(case.expected[0]["cause"], str)
}
QUICK = {case.name: case for case in (*FOR_EACH_CAUSE.values(), *BY_VALUES, *score.find_cases("accumulation*"))}
CASES = list({**QUICK, **{case.name: case for case in HARDEST}}.values())

pytestmark = pytest.mark.xdist_group("zoo")


@pytest.fixture(scope="module")
def folder(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("zoo")
    own = [item for item in request.session.items if item.module is request.module and hasattr(item, "callspec")]
    chosen = {item.callspec.params["case"].name for item in own}
    score.record([case for case in CASES if case.name in chosen], [0], folder)
    return folder


@pytest.mark.parametrize(
    "case", [pytest.param(case, id=case.name, marks=() if case.name in QUICK else pytest.mark.long) for case in CASES]
)
def test_the_report_has_exactly_the_expected_findings(case, folder):
    result = score.compare(case, 0, folder)
    assert result.is_exact, score.describe(result)
    assert result.reference_is_healthy, result.reference_check
    assert result.check_is_right, score.describe_check(result)
    assert all(finding["summary"] and finding["fix"] for finding in result.findings)


@pytest.mark.parametrize("case", BY_VALUES, ids=lambda case: case.name)
def test_values_alone_give_the_same_answer(case, folder):
    result = score.compare(case, 0, folder, attributes=False)
    assert result.is_exact, score.describe(result)
    assert result.verdict == ("diverged" if case.expected else "rounding")


@pytest.mark.long
def test_a_close_fit_in_16_bits_may_slip_at_any_step(tmp_path):
    """The loss is a small difference of outputs, whose first other bit comes early or late by the seed."""
    results = score.evaluate(score.find_cases("one_ulp_teacher_bf16"), [101, 102, 104], tmp_path)
    assert [result.verdict for result in results] == ["rounding"] * 3


def test_the_compiled_condition_places_a_fault_and_passes_a_harmless_pair(tmp_path):
    """The zoo's smallest model, since each of Inductor's kernels takes over a second to build."""
    cases = score.find_cases("gan_leaky_slope", "gan_fused_adam")
    pairs = [conditions.Pair(case, 0, conditions.Condition("float32", compiled=True), tmp_path) for case in cases]
    scored, left_out = conditions.evaluate(pairs, jobs=1)
    assert ([entry.outcome for entry in scored], left_out) == (["placed", "passed"], [])
