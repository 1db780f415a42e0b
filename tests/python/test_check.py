"""The verdicts of `check`. Its rules have the files test_check_*.py, and test_parallel.py for ranks that disagree."""

import json

import pytest

from runs import command, recorded, train


def check(run):
    result = command("check", "--json", run)
    report = json.loads(result.stdout)
    return result.returncode, report["verdict"], [(each["cause"], each["step"]) for each in report["findings"]]


def test_an_ordinary_run_is_healthy(tmp_path):
    assert check(recorded(tmp_path)) == (0, "healthy", [])
    assert command("check", tmp_path).stdout.startswith("healthy")


def test_a_run_that_ends_with_an_exception_is_not(tmp_path):
    def fail(model, data):
        train(model, data)
        raise KeyError

    with pytest.raises(KeyError):
        recorded(tmp_path, run=fail)
    assert check(tmp_path) == (1, "unhealthy", [("process.failed", 3)])


def test_a_cut_file_or_an_empty_range_is_inconclusive(tmp_path):
    assert check(f"{recorded(tmp_path)}@10:20")[:2] == (3, "inconclusive")
    file = next(tmp_path.glob("rank0-*"))
    file.write_bytes(file.read_bytes()[:-100])
    assert check(tmp_path)[:2] == (3, "inconclusive")


def test_what_is_no_recording_is_an_error(tmp_path):
    assert check(tmp_path / "absent")[:2] == (2, "error")
