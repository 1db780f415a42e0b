"""Real jobs over gloo whose ranks disagree on an exchange, a weight or the clipping, and twins that only seem to."""

import sys
from pathlib import Path

import pytest

from runs import diff_json
from sick.checking import HERE, check, finding_of, healthy

sys.path.append(str(Path(__file__).resolve().parents[2] / "zoo"))
import forked
import score

pytestmark = pytest.mark.long


def record(folder, function, variants, ranks=2):
    paths = [folder / variant for variant in variants]
    runs = [forked.Run(HERE / "jobs.py", (function, path.name), path, path, ranks) for path in paths]
    forked.run_all(runs, forked.TORCH + forked.DISTRIBUTED)
    return paths


def gist(finding):
    return finding["cause"], finding["step"], finding["where"], finding["ranks"]


def test_an_all_to_all_may_be_uneven_but_each_share_must_be_expected(tmp_path):
    right, first, later, raises = record(tmp_path, "exchange", ["right", "first", "later", "raises"], ranks=3)
    healthy(right)
    assert finding_of(raises)["cause"] == "process.failed"
    assert [each["cause"] for each in diff_json(right, raises)[1]["findings"]] == ["process.failed"]
    for step, run in enumerate([first, later]):
        (in_b,), (in_a,) = (diff_json(*pair)[1]["findings"] for pair in ((right, run), (run, right)))
        assert (in_a["run"], in_b["run"]) == ("a", "b")
        for finding in (finding_of(run), in_a, in_b):
            assert (*gist(finding), finding["phase"]) == ("hang.collective", step, "1", [1, 2], "forward")
            assert "Rank 2 sends 12 values to rank 1, which expects 8." in finding["summary"]
        assert diff_json(run, run)[1]["verdict"] == "inconclusive"


def test_a_ranks_own_weights_are_drift_only_where_the_ranks_are_replicas(tmp_path):
    infers, beside_shards, *faulty = record(tmp_path, "own_weights", ["infers", "beside_shards", "wrapped", "trains"])
    assert check(infers)["findings"] == []
    healthy(beside_shards)
    assert [finding_of(run)["cause"] for run in faulty] == ["replica.drift"] * 2


def test_clipping_on_one_rank_is_told_from_a_factor(tmp_path):
    right, one_rank, scaled = record(tmp_path, "clipping", ["right", "one_rank", "scaled_afterwards"])
    healthy(right)
    for finding in (finding_of(one_rank), *diff_json(right, one_rank)[1]["findings"]):
        assert gist(finding) == ("grad.clip", 0, "0.weight", [0, 1])
        assert "Rank 0's gradient is clipped" in finding["summary"]
    assert [each["cause"] for each in (finding_of(scaled), *diff_json(right, scaled)[1]["findings"])] == [
        "grad.scale"
    ] * 2


def test_published_errors_of_ranks_get_their_causes(tmp_path):
    names = ("*experts_exchange_mismatch", "*clipped_on_first_rank", "*updates_not_gathered", "*recomputed_wrong_input")
    results = score.evaluate(score.find_cases(*(f"published/{name}" for name in names)), [0], tmp_path, jobs=1)
    assert [score.describe(result) for result in results if not score.is_right(result)] == []
