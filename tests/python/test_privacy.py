"""Made-up secrets and a sentence, planted wherever the recorder reads, reach no recording and no report."""

import contextlib
import ctypes
import enum
import json
import os
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from torch import nn

import traindiff
from runs import TRAINDIFF, command, recorded
from sick.checking import finding_of

HERE = Path(__file__).resolve().parent
SENTENCE = "Marisol was seen at the harbour clinic on Tuesday"
PIN = "731904"
# Every planted secret has one of these in it.
PLANTED = re.compile(rf"quokka|Marisol|harbour|clinic|Tuesday|{PIN}", re.IGNORECASE)


def unpacked(folder):
    """The files' names and their frames' payloads."""
    found = b""
    for path in sorted(folder.glob("rank*")):
        found += path.name.encode()
        frames = path.read_bytes()
        while frames:
            stored, size = (int.from_bytes(frames[at : at + 4], "little") for at in (8, 12))
            payload = ctypes.create_string_buffer(size)
            assert ctypes.CDLL("libzstd.so.1").ZSTD_decompress(payload, size, frames[28 : 28 + stored], stored) == size
            found += payload.raw
            frames = frames[28 + stored :]
    return found.decode("latin-1")


def printed(*arguments):
    result = command(*arguments)
    assert result.stdout or result.stderr
    return result.stdout + result.stderr


def in_every_view(folder, *arguments):
    page = folder / "page.html"
    texts = [printed(*arguments, *view) for view in (["--html", page], ["--json"], ["--markdown"])]
    if page.exists():  # an error has none
        texts.append(page.read_text())
        page.unlink()
    return "\n".join(texts)


def all_reports(folder, a, b):
    return "\n".join(
        [
            in_every_view(folder, "diff", a, b),
            in_every_view(folder, "check", b),
            *(printed("env", *runs, view) for runs in ([a], [a, b]) for view in ("--all", "--json")),
            *(
                printed("show", b, *more)
                for more in ([], ["--step", 0], ["--tensor", "call"], ["--tensor", "optimizer"])
            ),
        ]
    )


def leaks(text):
    return [text[max(found.start() - 40, 0) : found.end() + 20] for found in PLANTED.finditer(text)]


@pytest.fixture(scope="module")
def planted(tmp_path_factory):
    """Two runs of a script that is full of secrets. They part in step 0, and turn NaN in a step without detail."""
    folder = tmp_path_factory.mktemp("planted")
    # --level op turns compilation off, so only the third run has guards.
    for run, factor, level in (("a", 1, "op"), ("b", 2, "op"), ("compiled", 1, "module")):
        variables = {
            "OMP_NUM_THREADS": "1",
            "SERVICE_TOKEN": f"quokkaToken{run}",
            "DOOR_PIN": PIN,
            "NOTES": SENTENCE,
            "NCCL_ALGO": f"quokka-{run}",
            "TORCH_MIRROR": "https://me:quokka@mirror.test",
            "LD_LIBRARY_PATH": f"/opt/quokkaToken{run}/lib",
        }
        words = f"""{factor} quokka --hub.key quokka --pin {PIN} --note '{SENTENCE}' db.url=pg://me:quokka@db.test
            -pquokka --headers '{{"X-Id": "quokka"}}' --lr 0.25""".replace("\n", "")
        line = f"LOGIN=quokka {sys.executable} {HERE / 'planted.py'} {words}"
        subprocess.run(
            [TRAINDIFF, "record", "-o", folder / run, "--level", level, "--steps", "1", "--", "bash", "-c", line],
            env=os.environ | variables,
            capture_output=True,
        )
    return folder / "a", folder / "b"


def test_nothing_planted_is_in_a_recording(planted):
    stored = unpacked(planted[1])
    assert all(part in stored for part in ("planted.py", "--lr 0.25", "NCCL_ALGO", "@arguments", "Refusal"))
    assert leaks(stored) == []


def test_nothing_planted_is_in_a_failed_guard(planted):
    folder = planted[0].with_name("compiled")
    assert "@guard" in unpacked(folder)
    assert leaks(unpacked(folder) + command("check", folder).stdout) == []


def test_nothing_planted_is_in_a_report(planted, tmp_path):
    reports = all_reports(tmp_path, *planted)
    assert all(part in reports for part in ("model.forward", "Refusal", "NCCL_ALGO", "batch.***"))
    assert leaks(reports) == []


def test_a_command_with_withheld_words_says_so(planted):
    fixes = [finding["fix"] for finding in json.loads(command("check", "--json", planted[0]).stdout)["findings"]]
    (fix,) = (each for each in fixes if "traindiff record" in each)
    assert all(part in fix for part in ('--hub.key "***"', "--lr 0.25", "Fill in each ***"))


def test_reports_on_a_recording_of_format_1_mask_too(tmp_path):
    """Release 0.1.0 made it of planted.py."""
    old = HERE.parent / "recordings/format-1-planted"
    assert len(leaks(unpacked(old / "b"))) > 10
    reports = all_reports(tmp_path, old / "a", old / "b")
    assert all(part in reports for part in ("model.forward", "Refusal", "batch.***"))
    assert leaks(reports) == []


@pytest.mark.parametrize(
    "lines",
    [
        ["step 1 loss 2.5", "step 2 loss 2.4", "Traceback (most recent call last):", f"ValueError: bad row {SENTENCE}"],
        ["step 1 loss 2.5", f"requests.HTTPError: 401 for https://hub.test/?sig=quokka, b'quokka', pin={PIN}"],
        ["+ export LOGIN=quokka", f"sample: {SENTENCE}"],
        ["step,loss", "1,2.5", "2,quokka", "3,2.3"],
    ],
)
def test_reports_on_a_log_mask_too(tmp_path, lines):
    (tmp_path / "a.log").write_text("".join(f"step {step} loss {2.6 - step / 10:.1f}\n" for step in range(1, 9)))
    (tmp_path / "b.log").write_text("\n".join(lines) + "\n")
    reports = in_every_view(tmp_path, "check", tmp_path / "b.log")
    assert "***" in reports
    assert leaks(reports + in_every_view(tmp_path, "diff", tmp_path / "a.log", tmp_path / "b.log")) == []


@pytest.mark.parametrize("verb", ["bisect", "investigate"])
def test_the_output_of_a_command_that_fails_is_masked(verb):
    failing = f"echo could not open quokka for {SENTENCE}; exit 3"
    shown = printed(verb, "--a", failing, "--b", failing)
    assert ("could not open ***" in shown, leaks(shown)) == (True, [])


def failed(folder, fail):
    with contextlib.suppress(Exception), traindiff.record(folder):
        nn.Linear(2, 2)(torch.ones(2))
        fail()
    return finding_of(folder)


def raise_own():
    raise ValueError("the first value of the batch is 52000")


def pass_on():
    try:
        torch.ones(2, 3) @ torch.ones(2, 3)
    except RuntimeError as error:
        raise RuntimeError(f"{SENTENCE}: {error}") from error


@pytest.mark.parametrize(
    ("fail", "says"),
    [
        (raise_own, "in raise_own. Its message was not recorded"),
        (pass_on, ": mat1 and mat2 shapes cannot be multiplied (2x3 and 2x3)."),
        (lambda: {}[SENTENCE], "KeyError"),
        (lambda: {}[int(PIN)], "KeyError"),
        (lambda: float(SENTENCE), "could not convert string to float: '***'"),
        (lambda: Path("/quokka/quokka_tokenizer.json").read_text(), "The tokenizer's file is missing"),
        (lambda: nn.Conv1d(1, 1, 1, padding_mode="quokka"), "padding_mode must be one of"),
    ],
)
def test_a_librarys_error_is_quoted_and_the_scripts_own_is_not(tmp_path, fail, says):
    assert says in failed(tmp_path, fail)["summary"]
    stored = unpacked(tmp_path)
    assert (leaks(stored), "52000" in stored) == ([], False)


class Scaled(nn.Linear):
    def __init__(self, factor, **settings):
        super().__init__(16, 4)
        self._factor = factor
        vars(self).update(settings)

    def forward(self, x):
        return super().forward(x) * self._factor


def finding_for(folder, a, b):
    runs = [recorded(folder / "a", lambda: Scaled(1, **a)), recorded(folder / "b", lambda: Scaled(2, **b))]
    return traindiff.diff(*runs).findings[0]


@pytest.mark.parametrize(
    ("a", "b", "fix"),
    [
        ("reflect", "circular", 'set knob="reflect" on'),
        ((None, 7), (None, 5), "set knob.1=7 on"),
        ((None, 0.5), (0.5, 0.5), "set knob.0=None on"),
        (["relu", "gelu"], ["relu", "silu"], 'set knob.1="gelu" on'),
        (np.float32(0.5), np.int64(2), "set knob=0.5 on"),
        (torch.float32, torch.bfloat16, "set knob=torch.float32 on"),
        ("quince", "damson", "give Scaled in b the same knob as in a."),
        ("tanh", "damson", 'set knob="tanh" on'),
        (list(range(40)), [*range(39), 0], "give Scaled in b the same knob as in a."),
    ],
)
def test_a_setting_is_named_in_a_fix_only_if_it_is_known(tmp_path, a, b, fix):
    assert finding_for(tmp_path, {"knob": a}, {"knob": b})["fix"].startswith(fix)


def test_paths_and_secrets_are_not_blamed(tmp_path):
    a, b = ({"folder": f"/runs/{run}", "db_pass": run, "pin": pin} for run, pin in (("one", 1234), ("two", 4321)))
    assert "attribute" not in finding_for(tmp_path, a, b)["evidence"]


def test_reading_settings_and_errors_runs_none_of_the_users_code(tmp_path):
    called = []
    methods = ("__int__", "__float__", "__index__", "__iter__", "__len__", "__getitem__", "__str__", "__repr__", "item")
    spies = {name: lambda *_, name=name: called.append(name) for name in methods}
    values = {
        base.__name__: type("Own", (base,), spies)(value)
        for base, value in ((int, 3), (float, 0.5), (str, "tanh"), (tuple, (1, 2)), (list, range(20)), (np.float32, 2))
    }

    class Mode(enum.Enum):
        fast = 1
        name = property(lambda _: called.append("name"))

    error = type("OwnError", (Exception,), spies)(values["str"])
    called.clear()
    with contextlib.suppress(Exception), traindiff.record(tmp_path):
        Scaled(1, mode=Mode.fast, **values)(torch.ones(16))
        raise error
    assert called == []
    shown = " ".join(printed("show", tmp_path, "--tensor", "call").split())
    assert all(part in shown for part in ("int 3", "float 0.5", "str tanh", "tuple.1 2", "list ***", "mode fast"))
