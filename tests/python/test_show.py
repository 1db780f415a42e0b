"""`traindiff show`, on one real recording of a script that trains two models in turn."""

import json
import re
import shlex
import shutil
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import pytest

TRAINDIFF = Path(sys.executable).with_name("traindiff")
STEPS = 60  # of each model
FIRST_NAN = 117

SCRIPT = f"""
import json, torch
torch.set_num_threads(1)
log = []
for _ in range(2):
    torch.manual_seed(0)
    model = torch.nn.Sequential()
    model.add_module("encoder", torch.nn.Linear(3, 2))
    model.add_module("norm\\x1b[2J", torch.nn.LayerNorm(2, eps=0.125))
    weight = model.encoder.weight.flatten().tolist()
    optimizer = torch.optim.SGD(model.parameters(), lr=0.25)
    for _ in range({STEPS}):
        loss = model(torch.randn(4, 3)).square().mean() * (torch.nan if len(log) == {FIRST_NAN} else 1)
        optimizer.zero_grad()
        loss.backward()
        log.append([loss.item(), 0.25, torch.cat([p.grad.flatten() for p in model.parameters()]).norm().item()])
        optimizer.step()
print(json.dumps([log, weight]))
"""


@dataclass(frozen=True)
class Run:
    folder: Path
    log: list[list[float]]  # loss, learning rate and gradient norm, as the script saw them
    first_weight: list[float]


@pytest.fixture(scope="module")
def run(tmp_path_factory: pytest.TempPathFactory) -> Run:
    folder = tmp_path_factory.mktemp("show") / "two models"
    output = subprocess.check_output(
        [TRAINDIFF, "record", "-o", folder, "--strict", "--", sys.executable, "-c", SCRIPT]
    )
    return Run(folder, *json.loads(output))


def show(*words: object) -> str:
    return subprocess.check_output([TRAINDIFF, "show", *map(str, words)], text=True)


def refusal(*words: object) -> str:
    done = subprocess.run([TRAINDIFF, "show", *map(str, words)], capture_output=True, text=True)
    assert (done.returncode, done.stdout) == (2, "")
    return done.stderr


def table(output: str) -> dict[int, list[float]]:
    rows = (line.split() for line in output.partition("host memory\n")[2].splitlines())
    return {int(row[0]): [float(cell) for cell in row[1:4]] for row in rows}


def field(output: str, name: str) -> str:
    return re.findall(rf"^  {name}  +(.*)$", output, re.MULTILINE)[0]


def test_the_overview_says_what_is_held(run: Run) -> None:
    output = show(run.folder)
    assert output.startswith(f"{run.folder}: 1 process\n")
    assert field(output, "level") == "module"
    assert field(output, "holds").startswith("120 steps, ")
    assert field(output, "detailed steps").startswith("0-19, 60-79")
    assert field(output, "end") == "finished"


def test_a_long_table_is_thinned_but_keeps_its_ends_and_the_first_nan(run: Run) -> None:
    rows = table(show(run.folder))
    assert set(rows) == {*range(0, 2 * STEPS, 4), FIRST_NAN, 2 * STEPS - 1}
    for step, row in rows.items():
        assert row == pytest.approx(run.log[step], rel=1e-5, nan_ok=True)


def test_a_range_counts_from_zero(run: Run) -> None:
    rows = table(show(f"{run.folder}@50:53"))
    assert rows == {step: pytest.approx(run.log[50 + step], rel=1e-5) for step in range(3)}


@pytest.mark.parametrize(("selection", "end"), [("", 120), ("@:100", 100)])
def test_two_models_come_with_the_command_that_compares_them(run: Run, selection: str, end: int) -> None:
    output = show(f"{run.folder}{selection}")
    assert field(output, "step 60").split() == ["Sequential", "12", "parameters"]
    (command,) = re.findall(r"traindiff diff .*", output)
    assert shlex.split(command)[2:] == [f"{run.folder}@0:60", f"{run.folder}@60:{end}"]


def test_a_tensor_shows_its_real_values(run: Run) -> None:
    output = show(run.folder, "--tensor", "encoder.weight")
    assert field(output, "tensor") == "float32 [2, 3]"
    assert f"min {min(run.first_weight):.6g}, max {max(run.first_weight):.6g}" in field(output, "statistics")
    assert sorted(map(float, field(output, "probes").split())) == pytest.approx(sorted(run.first_weight), rel=1e-5)
    later = show(run.folder, "--tensor", "encoder.weight", "--step", 5)
    assert "in step 5" in later
    assert field(later, "hash") != field(output, "hash")


def test_a_module_shows_its_settings_and_its_name_cannot_drive_the_terminal(run: Run) -> None:
    module = show(run.folder, "--tensor", "norm\x1b[2J")
    assert field(module, "eps") == "0.125"
    assert field(module, "tensor") == "float32 [4, 2]"
    for output in (module, show(run.folder, "--step", 0)):
        assert r"norm\x1b[2J" in output
        assert "\x1b" not in output


def test_the_loss_is_found_by_its_kind(run: Run) -> None:
    assert float(field(show(run.folder, "--tensor", "loss", "--step", 3), "probes")) == pytest.approx(
        run.log[3][0], 1e-5
    )


def test_what_is_not_there_gets_advice(run: Run) -> None:
    assert "Near names: encoder.weight" in refusal(run.folder, "--tensor", "encoder.wieght")
    assert "encoder.bias" in refusal(run.folder, "--tensor", "bias")
    assert "--steps" in refusal(run.folder, "--tensor", "encoder.weight", "--step", 40)
    assert "has no step 120" in refusal(run.folder, "--step", 120)
    assert "not a traindiff recording" in refusal(run.folder.parent)


def test_a_damaged_file_shows_its_good_part(run: Run, tmp_path: Path) -> None:
    (file,) = shutil.copytree(run.folder, tmp_path / "cut").glob("*.traindiff")
    file.write_bytes(file.read_bytes()[:-1])
    output = show(file.parent)
    assert re.match(r"damaged: the frame at byte \d+ is cut short", field(output, "end"))
    assert field(output, "holds").startswith("120 steps, ")


def test_an_empty_recording_says_so(tmp_path: Path) -> None:
    subprocess.run([TRAINDIFF, "record", "-o", tmp_path, "--", "true"], check=True)
    assert show(tmp_path) == f"{tmp_path}: nothing was recorded\n"
