"""The whole reports on stored runs, which change only on purpose. It imports no framework."""

import difflib
import re
import sys
from pathlib import Path

import pytest

sys.path.append(str(Path(__file__).resolve().parents[1] / "snapshots"))
import snapshot

WITHOUT_SNAPSHOT = {
    "compile.stage": "only reruns show it; test_compiler_stages.py has it",
    "memory.fragmentation": "only a GPU's allocator reserves memory; tests/cpp/diagnose/device_health_test.cc has it",
}

pytestmark = pytest.mark.xdist_group("snapshots")


@pytest.fixture(scope="module")
def inputs(tmp_path_factory):
    return snapshot.unpack(tmp_path_factory.mktemp("snapshots"))


@pytest.mark.parametrize("file", snapshot.snapshots(), ids=lambda file: file.stem)
def test_the_report_is_as_stored(file, inputs):
    stored, now = file.read_text("utf-8"), snapshot.render(snapshot.arguments_of(file), inputs)
    if now != stored:
        lines = difflib.unified_diff(stored.splitlines(), now.splitlines(), file.name, "now", lineterm="")
        pytest.fail("\n".join([*lines, "If the change is meant, run `make snapshots`."]), pytrace=False)


def test_every_cause_has_a_snapshot(inputs):
    causes = {line.split()[0] for line in snapshot.run(["explain"], inputs).stdout.splitlines()}
    reports = "".join(file.read_text("utf-8") for file in snapshot.snapshots())
    shown = set(re.findall(r'^(?:findings|notes): \{"cause": "([^"]+)"', reports, re.MULTILINE))
    assert causes - shown == set(WITHOUT_SNAPSHOT), "add one with `python tests/snapshots/add.py ZOO_CASE`"


def test_every_stored_input_is_used(inputs):
    used = {word.partition("@")[0] for file in snapshot.snapshots() for word in snapshot.arguments_of(file)}
    assert {path.name for path in inputs.iterdir()} - used == set()
