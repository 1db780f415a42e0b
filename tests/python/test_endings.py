"""However a recorded training ends, the training is not harmed and the recording says how."""

import signal
import subprocess
import sys

import pytest

from runs import TRAINDIFF, command, diff_json

# No optimizer: building one imports as much again as torch itself.
SCRIPT = """
import resource, signal, sys, time, torch
torch.manual_seed(0)
model = torch.nn.Linear(4, 2)
for step in range(6):
    loss = model(torch.randn(3, 4)).square().mean()
    if step == 3 and sys.argv[1] == "wait":
        print("waiting", flush=True)
        time.sleep(120)
    if step == 3 and sys.argv[1] == "fill":
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        resource.setrlimit(resource.RLIMIT_FSIZE, (1, 1))
    model.zero_grad()
    loss.backward()
    for parameter in model.parameters():
        parameter.data -= 0.1 * parameter.grad
print("trained")
"""


def record(folder, mode, *options):
    return [TRAINDIFF, "record", *options, "-o", folder, "--", sys.executable, "-c", SCRIPT, mode]


@pytest.fixture(scope="module")
def whole(tmp_path_factory):
    folder = tmp_path_factory.mktemp("endings") / "whole"
    subprocess.run(record(folder, "plain"), check=True)
    return folder


def test_stop_after_ends_the_training_and_closes_the_recording(whole, tmp_path):
    result = subprocess.run(record(tmp_path, "plain", "--stop-after", "2"), capture_output=True, text=True)
    assert (result.returncode, result.stdout) == (0, "")
    status, report = diff_json(whole, tmp_path)
    assert (status, report["coverage"]["judged_steps"]) == (0, [0, 1])


@pytest.mark.parametrize(("number", "expected"), [(signal.SIGTERM, 0), (signal.SIGINT, 0), (signal.SIGKILL, 3)])
@pytest.mark.long
def test_a_signal_loses_no_finished_step(whole, tmp_path, number, expected):
    def hear_interrupts():  # a shell starts background jobs deaf to them
        signal.signal(signal.SIGINT, signal.SIG_DFL)

    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
    with subprocess.Popen(record(tmp_path, "wait"), preexec_fn=hear_interrupts, **pipes) as process:  # noqa: PLW1509
        assert process.stdout.readline() == b"waiting\n"
        process.send_signal(number)
        assert process.wait() == -number
    assert diff_json(whole, tmp_path)[0] == expected
    assert diff_json(whole, f"{tmp_path}@0:3")[1]["verdict"] == "identical"


def test_a_full_disk_stops_the_recording_and_not_the_training(whole, tmp_path):
    result = subprocess.run(record(tmp_path, "fill", "--strict"), capture_output=True, text=True)
    assert (result.returncode, result.stdout) == (125, "trained\n")
    assert result.stderr.count("recording stopped") == 1
    assert diff_json(whole, tmp_path)[0] == 3
    assert "3 steps" in command("show", tmp_path).stdout
