"""The bundled pairs give the reports that their descriptions promise."""

import json
import os
import pty
import re
import shutil
import subprocess
import sys
import venv
from pathlib import Path

import pytest

TRAINDIFF = Path(sys.executable).with_name("traindiff")


def run(*words: object) -> subprocess.CompletedProcess[str]:
    return subprocess.run([TRAINDIFF, *map(str, words)], capture_output=True, text=True)


def report_of(*words: object) -> str:
    done = run("demo", *words)
    assert done.returncode == 0, done.stderr
    assert done.stdout.count("$ traindiff record -o ") == 2
    return re.split(r"\$ traindiff diff .*\n", done.stdout)[1]


def first_bytes_on_a_terminal(*words: object, **variables: str) -> bytes:
    screen, terminal = pty.openpty()
    with subprocess.Popen([TRAINDIFF, *map(str, words)], stdout=terminal, env={"TERM": "xterm", **variables}):
        os.close(terminal)
        shown = os.read(screen, 1)
    os.close(screen)
    return shown


def test_the_list_has_each_pair_and_its_description() -> None:
    assert re.findall(r"^  ([\w-]+)  +\w.*\.$", run("demo").stdout, re.MULTILINE) == [
        "attention",
        "backward",
        "flush-to-zero",
        "gelu",
        "import-order",
        "pipeline-fsdp",
        "port-mindspore",
        "port-paddle",
        "rollout",
    ]


def test_an_unknown_name_is_refused() -> None:
    done = run("demo", "_transformer")
    assert done.returncode == 2
    assert "`traindiff demo` lists them" in done.stderr


@pytest.mark.long
def test_gelu_is_found_with_and_without_its_attribute(tmp_path: Path) -> None:
    report = report_of("gelu", "-o", tmp_path)
    assert report.startswith("diverged at step 0, in forward\n\nmodel.forward  layers.1.activation")

    pair = (tmp_path / "ref", tmp_path / "new")
    assert run("diff", *pair).stdout == report
    by_values = run("diff", *pair, "--no-attributes", "--json")
    assert by_values.returncode == 1
    assert json.loads(by_values.stdout)["findings"][0]["where"] == "layers.1.activation"
    assert "tanh" in report
    assert "tanh" not in by_values.stdout

    assert first_bytes_on_a_terminal("diff", *pair) == b"\x1b"
    assert first_bytes_on_a_terminal("diff", *pair, NO_COLOR="1") == b"d"


@pytest.mark.long
def test_attention_is_rounding_unless_exact(tmp_path: Path) -> None:
    assert report_of("attention", "-o", tmp_path).startswith("rounding")
    assert run("diff", tmp_path / "ref", tmp_path / "new").returncode == 0
    assert run("diff", tmp_path / "ref", tmp_path / "new", "--exact").returncode == 1


@pytest.mark.long
def test_backward_is_found_and_leaves_no_files(tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    assert report_of("backward").startswith("diverged at step 0, in backward\n\nmodel.backward  layers.1.activation")
    assert list(tmp_path.glob("traindiff-*")) == []


@pytest.mark.long
def test_the_pipeline_demo_names_the_stage_that_drops_its_gradients(tmp_path: Path) -> None:
    report = report_of("pipeline-fsdp", "-o", tmp_path, "--", "--steps", "1", "--batch", "whole")
    assert re.match(
        r"diverged at step 0, in backward\n\ngrad.missing  layers\.2\..* more, in run b, on ranks 4-5\n", report
    )
    assert "note: data.duplicate" in report


@pytest.mark.parametrize(
    ("name", "diff_names", "bisect_names"),
    [
        ("import-order", ["library=libdemomath", "layers/libdemomath.so", "arrays/libdemomath.so"], "import=_layers"),
        ("flush-to-zero", ["setting=flush_to_zero", "fast/libfastcodec.so"], "import=_fastcodec"),
    ],
)
@pytest.mark.long
def test_a_library_is_suspected_and_its_import_confirmed(name: str, diff_names: list[str], bisect_names: str) -> None:
    suspected, confirmed = re.split(r"\$ traindiff bisect .*\n", report_of(name))
    for report, words in (
        (suspected, [*diff_names, "status=suspected"]),
        (confirmed, [bisect_names, "status=confirmed"]),
    ):
        assert report.startswith("diverged at step 0, in forward\n\nenv.library  layers.1.activation")
        assert all(word in report for word in words), report


def test_an_environment_without_torch_is_told_how_to_get_it(tmp_path: Path) -> None:
    venv.create(tmp_path, symlinks=True)
    program = shutil.copy(TRAINDIFF, tmp_path / "bin")
    (tmp_path / "share").symlink_to(TRAINDIFF.parents[1] / "share")
    done = subprocess.run([program, "demo", "gelu"], capture_output=True, text=True)
    assert done.returncode == 2
    assert f"{tmp_path}/bin/python -m pip install torch" in done.stderr


@pytest.mark.long
def test_the_rollout_demo_names_the_positions() -> None:
    report = report_of("rollout")
    assert "token.positions  positions, in run b" in report
    assert "position=6" in report
