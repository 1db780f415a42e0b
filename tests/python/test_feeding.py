"""`record --keep`, `--from` and `--jitter`."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file

import traindiff
from steered import warm

TRAINDIFF = Path(sys.executable).with_name("traindiff")
KEEP = "--keep weights,batches,masks"
OTHER_SEEDS = "--init 1 --shuffle 1 --draws 1"


@pytest.fixture(scope="module")
def train():
    with warm.command() as words:
        yield words


@pytest.fixture
def record(train, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def run(folder, flags="", options="", status=0, command=train):
        words = [TRAINDIFF, "record", "--strict", "-o", folder, *flags.split(), "--", *command, *options.split()]
        done = subprocess.run(words, capture_output=True, text=True, env=os.environ | {"OMP_NUM_THREADS": "1"})
        assert done.returncode == status, done.stderr
        return done

    return run


def causes(a, b):
    return [finding["cause"] for finding in traindiff.diff(a, b).findings]


def kept(folder, step, kind):
    return load_file(f"{folder}/kept/rank0-step{step}-{kind}-0.safetensors")


@pytest.mark.parametrize("options", ["--dropout 0.3", "--dropout 0.3 --checkpoint --lstm", "--dropout 0.3 --scripted"])
@pytest.mark.long
def test_keeping_changes_no_bit(record, train, options):
    plain = subprocess.run([*train, *options.split()], capture_output=True, text=True, check=True)
    assert "step 3" in plain.stdout
    assert record("a", KEEP, options).stdout == plain.stdout


def test_values_are_kept_only_on_request_and_for_detailed_steps(record):
    record("plain")
    assert not Path("plain/kept").exists()
    record("a", "--keep weights,batches --steps 1:3")
    names = {f"rank0-step{step}-{kind}-0.safetensors" for step in (1, 2) for kind in ("weights", "batches")}
    assert set(os.listdir("a/kept")) == names
    assert kept("a", 1, "weights")["head.out.weight"].shape == (3, 12)
    assert sorted(tensor.shape for tensor in kept("a", 1, "batches").values()) == [(8, 1, 1), (8, 4, 6), (32,)]
    assert "weights  2 steps from step 1" in subprocess.check_output([TRAINDIFF, "show", "a"], text=True)

    Path("a/kept/mine.safetensors").touch()
    record("a", "--force")
    assert os.listdir("a/kept") == ["mine.safetensors"]


def test_feeding_takes_away_other_seeds_under_the_real_hook(record):
    a = record("a", KEEP, "--dropout 0.3")
    b = record("b", "--from a", f"--dropout 0.3 {OTHER_SEEDS}", command=[sys.executable, warm.TRAIN])
    assert b.stdout == a.stdout
    assert b.stderr == f"traindiff: feeding starting weights, batches, masks from {Path('a').resolve()}\n"
    assert traindiff.diff("a", "b").verdict == "identical"


@pytest.mark.parametrize(
    ("feed", "left"),
    [("batches,masks", "init.weights"), ("weights,masks", "data.order"), ("weights,batches", "rng.stream")],
)
def test_only_what_is_listed_is_fed(record, feed, left):
    record("a", KEEP, "--dropout 0.3")
    record("b", f"--from a --feed {feed}", f"--dropout 0.3 {OTHER_SEEDS}")
    assert causes("a", "b") == [left]


@pytest.mark.parametrize(
    ("a", "b", "verdict"),
    [
        ("", "--renamed", "identical"),  # its body.3 is the reference's body.0
        ("--lstm", "--lstm", "identical"),
        ("--padded", "--padded", "identical"),
        ("", "--micro-batches 4", "rounding"),
        ("--micro-batches 4", "--micro-batches 2", "rounding"),
        ("", "--micro-batches 2 --checkpoint", "rounding"),
    ],
)
def test_feeding_another_script(record, a, b, verdict):
    record("a", KEEP, f"--dropout 0.3 {a}")
    record("b", "--from a", f"--dropout 0.3 {OTHER_SEEDS} {b}")
    report = traindiff.diff("a", "b")
    assert report.verdict == verdict, report


def test_reloading_shows_a_fault_behind_another_and_is_no_fault_itself(record):
    record("a", KEEP)
    record("same", "--from a --reload-weights", "--micro-batches 2")
    assert traindiff.diff("a", "same").verdict == "rounding"
    faults = "--eps 1e-2 --gain 1.001 --gain-from 2"
    record("b", "--from a", faults)
    assert "model.forward" not in causes("a", "b")
    record("reloaded", "--from a --reload-weights", faults)
    assert causes("a", "reloaded") == ["optim.eps", "model.forward"]


def test_one_batch_can_be_repeated_past_the_kept_steps(record):
    record("a", "--keep batches --steps 2")
    done = record("b", "--from a@1: --repeat-batch --keep batches")
    assert "ran out" not in done.stderr
    for step in range(4):
        torch.testing.assert_close(kept("b", step, "batches"), kept("a", 1, "batches"), rtol=0, atol=0)


def test_the_run_goes_on_when_the_values_run_out(record):
    record("a", f"{KEEP} --steps 2")
    done = record("b", "--from a", OTHER_SEEDS)
    assert done.stderr.count("ran out at step 2") == 1
    assert "step 3" in done.stdout
    assert traindiff.diff("a@:2", "b@:2").verdict == "identical"


def test_a_hand_written_loss_is_warned_of(record):
    record("a", KEEP, "--hand-written-loss")
    assert record("b", "--from a", "--hand-written-loss").stderr.count("no targets are fed") == 1


@pytest.mark.parametrize(
    ("flags", "options", "message"),
    [
        ("", "--hidden 10", "body.0.weight is float32 [10, 6] here and float32 [12, 6] there"),
        ("", "--no-bias", "head.out.bias, float32 [3], is only there"),
        ("", "--lstm", "lstm.weight_ih_l0, float32 [48, 12], is only here"),
        ("--feed batches", "--features 5", "`batch.x` is float32 [8, 4, 5] here and float32 [8, 4, 6]"),
        ("", "--batch 16", "with 8 samples left"),
        ("", "--batch 4", "the step has 4 samples here and 8 samples there"),
    ],
)
def test_values_that_do_not_fit_stop_the_program_before_training(record, flags, options, message):
    record("a", KEEP)
    done = record("b", f"--from a {flags}", options, status=2)
    assert done.stderr.count(message) == 1, done.stderr
    assert done.stdout == ""


def test_damaged_files_are_refused(record):
    record("good", KEEP)
    whole = Path("good/kept/rank0-step0-weights-0.safetensors").read_bytes()

    def with_header(header):
        text = json.dumps(header).encode()
        return len(text).to_bytes(8, "little") + text

    huge = {"w": {"dtype": "F32", "shape": [2**40], "data_offsets": [0, 2**42]}}
    for index, data in enumerate([b"", whole[:-1], b"\xff" * 64, with_header([]), with_header(huge)]):
        shutil.copytree("good", f"bad{index}")
        Path(f"bad{index}/kept/rank0-step0-weights-0.safetensors").write_bytes(data)
        done = record(f"b{index}", f"--from bad{index}", status=2)
        assert "weights-0.safetensors can't be read" in done.stderr
        assert "Traceback" not in done.stderr


def test_flags_that_cannot_work_are_refused_before_the_command_runs(record):
    record("plain")
    record("late", "--keep weights --steps 2:4")
    for folder, flags, message in [
        ("b", "--from plain", "Record it again with `--keep"),
        ("b", "--from nowhere", "--from: there is no recording"),
        ("b", "--from late", "write RUN@2:"),
        ("b", "--from late@2: --feed masks", "kept no masks"),
        ("b", "--from late@2: --repeat-batch", "--repeat-batch needs batches"),
        ("late", "--from late@2: --force", "the same folder"),
        ("b", "--reload-weights", "Add --from"),
        ("b", "--keep weights,", "--keep: '' is no kind"),
        ("b", "--only head", "Add --level op"),
    ]:
        assert message in record(folder, flags, status=2).stderr
    assert not Path("b").exists()


def test_jitter_draws_nothing_and_is_only_rounding(record):
    a, b = record("a", "", "--dropout 0.3"), record("b", "--jitter", "--dropout 0.3")
    assert a.stdout.split()[-1] == b.stdout.split()[-1]  # the generator's state
    assert traindiff.diff("a", "b").verdict == "rounding"
    assert "jitter" in subprocess.check_output([TRAINDIFF, "show", "b"], text=True)


@pytest.mark.parametrize("dtype", [torch.float64, torch.float32, torch.bfloat16, torch.float16])
def test_jitter_moves_each_weight_by_one_ulp_once(tmp_path, dtype):
    model = torch.nn.Linear(64, 64, dtype=dtype)
    model.bias.data[:] = torch.tensor([0.0, -0.0, torch.inf, torch.finfo(dtype).max], dtype=dtype).repeat(16)
    weight, bias = model.weight.detach().clone(), model.bias.detach().clone()
    with traindiff.record(tmp_path, jitter=True):
        with torch.no_grad():
            model(torch.ones(1, 64, dtype=dtype))
        model(torch.ones(1, 64, dtype=dtype))
    up, down = (model.weight == weight.nextafter(torch.full_like(weight, end)) for end in (torch.inf, -torch.inf))
    assert (up | down | (weight == 0)).all()
    assert 0.4 < up.float().mean() < 0.6
    assert torch.equal(model.bias.view(16, 4)[:, :3], bias.view(16, 4)[:, :3])
    assert model.bias[3::4].isfinite().all()
