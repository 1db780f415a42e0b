"""With a PyTorch before 2.1: the training is left alone, the limit is stated, and `env` and `check` work."""

import json
import subprocess
import sys
from pathlib import Path

import pytest
import torch

TRAINDIFF = Path(sys.executable).with_name("traindiff")
LIMIT = f"PyTorch {torch.__version__} lacks the hooks"
TRAIN = """
import torch
torch.manual_seed(0)
model = torch.nn.Linear(2, 2)
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
for _ in range(3):
    model(torch.ones(2)).sum().backward()
    optimizer.step()
print(model.weight.tolist())
"""


def run(*command):
    return subprocess.run(list(map(str, command)), capture_output=True, text=True)


def record(folder, code, *flags):
    return run(TRAINDIFF, "record", *flags, "-o", folder, "--", sys.executable, "-c", code)


def only_finding(folder):
    (finding,) = json.loads(run(TRAINDIFF, "check", "--json", folder).stdout)["findings"]
    return finding


def test_the_training_runs_as_it_would_and_the_limit_is_stated(tmp_path):
    done = record(tmp_path, TRAIN)
    assert (done.returncode, done.stdout) == (0, run(sys.executable, "-c", TRAIN).stdout)
    assert LIMIT in done.stderr
    for command in (("check", tmp_path), ("diff", tmp_path, tmp_path)):
        result = run(TRAINDIFF, *command)
        assert result.stdout.startswith("inconclusive")
        assert LIMIT in " ".join(result.stdout.split())


def test_strict_fails(tmp_path):
    assert record(tmp_path, TRAIN, "--strict").returncode == 125


@pytest.mark.parametrize("imports", ["traindiff", "torch, traindiff"])
def test_a_block_trains_and_states_the_limit(tmp_path, imports):
    block = f"import {imports}\nwith traindiff.record({str(tmp_path)!r}): exec({TRAIN!r})"
    done = run(sys.executable, "-c", block)
    assert (done.returncode, LIMIT in done.stderr, done.stdout[:2]) == (0, True, "[[")


def test_env_describes_a_command():
    done = run(TRAINDIFF, "env", "--", sys.executable, "-c", "import torch; torch.backends.cudnn.benchmark = True")
    shown = [line.split() for line in done.stdout.splitlines()]
    assert ["torch", str(torch.__version__)] in shown
    assert ["torch.backends.cudnn.benchmark", "True"] in shown
    assert "libtorch_cpu.so" in done.stdout


def test_env_compares_two_recordings(tmp_path):
    record(tmp_path / "a", TRAIN)
    record(tmp_path / "b", "import os; os.environ['MKL_CBWR'] = 'COMPATIBLE'" + TRAIN)
    assert "MKL_CBWR" in run(TRAINDIFF, "env", tmp_path / "a", tmp_path / "b").stdout


@pytest.mark.parametrize(
    ("code", "cause", "kind", "says"),
    [
        ("model(torch.ones(3))", "process.failed", None, "shapes cannot be multiplied"),
        ("torch.empty(1 << 50)", "memory.oom", "unknown", "was not recorded"),
        ("from torch.distributed.tensor import DTensor", "process.failed", "old_pytorch_dtensor", "too old"),
        ("from torch.distributed.fsdp import fully_shard", "process.failed", "old_pytorch_fsdp2", "too old"),
    ],
)
def test_check_explains_an_exception_and_guesses_no_phase(tmp_path, code, cause, kind, says):
    record(tmp_path, TRAIN + code)
    finding = only_finding(tmp_path)
    assert (finding["cause"], finding["evidence"].get("kind"), says in finding["summary"]) == (cause, kind, True)
    assert run(TRAINDIFF, "check", tmp_path).stdout.splitlines()[0] == "unhealthy"


def test_check_explains_a_crash_in_native_code(tmp_path):
    record(tmp_path, TRAIN + "import os; os.abort()")
    assert "signal 6" in only_finding(tmp_path)["summary"]


def test_check_names_the_rank_that_failed_first(tmp_path):
    script = tmp_path / "job.py"
    script.write_text(
        "import torch.distributed as dist\ndist.init_process_group('gloo')\nassert dist.get_rank() == 0\ndist.barrier()"
    )
    launcher = (sys.executable, "-m", "torch.distributed.run", "--nproc_per_node=2", "--monitor_interval=1")
    run(TRAINDIFF, "record", "-o", tmp_path / "run", "--", *launcher, script)
    finding = only_finding(tmp_path / "run")
    assert (finding["ranks"], finding["evidence"]["exception"]) == ([1], "AssertionError")
