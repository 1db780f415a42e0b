"""`check` on one process. Jobs of several ranks are in test_parallel.py."""

import json

import pytest
import torch

from runs import batches, command, recorded, train


def check(run):
    result = command("check", "--json", run)
    report = json.loads(result.stdout)
    return result.returncode, report["verdict"], [(each["cause"], each["step"]) for each in report["findings"]]


def test_an_ordinary_run_is_healthy(tmp_path):
    assert check(recorded(tmp_path)) == (0, "healthy", [])
    assert command("check", tmp_path).stdout.startswith("healthy")


def test_a_loss_that_is_not_finite_is_not(tmp_path):
    data = batches(4)
    data[2][0][0, 0] = torch.nan
    assert check(recorded(tmp_path, data=data)) == (1, "unhealthy", [("nonfinite.origin", 2)])


def test_nor_is_a_run_that_ends_with_an_exception(tmp_path):
    def fail(model, data):
        train(model, data)
        raise KeyError

    with pytest.raises(KeyError):
        recorded(tmp_path, run=fail)
    assert check(tmp_path) == (1, "unhealthy", [("process.failed", None)])


def test_a_cut_file_or_an_empty_range_is_inconclusive(tmp_path):
    assert check(f"{recorded(tmp_path)}@10:20")[:2] == (3, "inconclusive")
    file = next(tmp_path.glob("rank0-*"))
    file.write_bytes(file.read_bytes()[:-100])
    assert check(tmp_path)[:2] == (3, "inconclusive")


def test_what_is_no_recording_is_an_error(tmp_path):
    assert check(tmp_path / "absent")[:2] == (2, "error")
