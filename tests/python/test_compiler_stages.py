"""`investigate` and `bisect` tell the script's fault from the compiler's, and name the compiler's stage."""

import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from torch import nn

import traindiff
from runs import TRAINDIFF
from steered import warm
from surroundings.commands import json_of

SCRIPT = Path(__file__).with_name("steered") / "miscompiled.py"


@pytest.fixture(scope="module")
def caches(tmp_path_factory):
    # The kernels are shared. A cached graph could be one that another test's fault has made.
    return {"TORCHINDUCTOR_CACHE_DIR": str(tmp_path_factory.mktemp("inductor")), "TORCHINDUCTOR_FX_GRAPH_CACHE": "0"}


@pytest.fixture(scope="module")
def investigate(caches):
    with pytest.MonkeyPatch.context() as patch:
        for name, value in caches.items():
            patch.setenv(name, value)
        with warm.command(SCRIPT) as words:
            patch.undo()
            train = shlex.join(words)
            yield lambda b, a="", status=1: json_of(
                "investigate", "--steps", 2, "--a", f"{train} {a}", "--b", f"{train} {b}", status=status
            )


def cold(arguments=""):
    return f"{shlex.join([sys.executable, str(SCRIPT)])} {arguments}"


def stage_of(report):
    (finding,) = report["findings"]
    assert (finding["cause"], finding["run"], finding["evidence"]["status"]) == ("compile.stage", "b", "confirmed")
    return finding["evidence"]["stage"], finding["phase"], finding["where"]


@pytest.mark.long
@pytest.mark.parametrize("how", ["call", "name", "method", "decorator"])
def test_a_fault_of_the_script_gets_its_module_and_line_however_it_is_compiled(investigate, how):
    (finding,) = investigate(f"--backend aot_eager --how {how} --plant factor")["findings"]
    assert (finding["cause"], finding["where"], finding["evidence"]["operator_b"]) == ("model.forward", "gate", "mul")
    line = int(finding["evidence"]["source_b"].removeprefix("miscompiled.py:"))
    assert '"factor"' in SCRIPT.read_text().splitlines()[line - 1]


@pytest.mark.long
@pytest.mark.parametrize("how", ["name", "method", "decorator"])
def test_code_that_asks_whether_it_is_compiled_parts_under_dynamo(investigate, how):
    report = investigate(f"--backend aot_eager --how {how} --plant branch")
    assert stage_of(report) == ("dynamo", "forward", "gate")


@pytest.mark.long
def test_a_backward_that_is_wrong_only_when_traced_is_aot_autograds(investigate):
    report = investigate("--backend inductor --plant traced_backward", a="--plant traced_backward")
    assert stage_of(report) == ("aot_autograd", "backward", "square")
    assert 'backend="eager"' in report["findings"][0]["fix"]


@pytest.mark.long
def test_a_backward_that_is_always_wrong_is_the_scripts(investigate):
    (finding,) = investigate("--backend aot_eager --plant backward")["findings"]
    assert (finding["cause"], finding["where"]) == ("model.backward", "square")


@pytest.mark.long
def test_a_wrong_decomposition_is_named_and_its_fix_works_as_printed(investigate):
    report = investigate("--backend inductor --plant decomposition")
    assert stage_of(report) == ("decompositions", "forward", "act")
    assert report["findings"][0]["evidence"]["decomposition"] == "aten.gelu.default"
    statement = re.search("`(.*)`", report["findings"][0]["fix"])[1]
    investigate(f"--backend inductor --plant decomposition --then {shlex.quote(statement)}", status=0)


@pytest.mark.long
def test_a_right_decomposition_is_rounding(investigate):
    assert investigate("--backend inductor --plant right_decomposition", status=0)["verdict"] == "rounding"


@pytest.mark.long
@pytest.mark.parametrize(
    ("plant", "option"),
    [
        ("option", "post_grad_custom_post_pass"),
        ("config", "post_grad_custom_post_pass"),
        ("pattern", "pattern_matcher"),
    ],
)
def test_a_wrong_pass_is_put_on_inductor_and_its_option(investigate, plant, option):
    report = investigate(f"--backend inductor --plant {plant}")
    assert stage_of(report) == ("inductor", "forward", "gate")
    assert report["findings"][0]["evidence"]["option"] == option


@pytest.mark.long
def test_a_compiled_function_that_is_never_called_starts_no_search(investigate):
    report = investigate("--plant factor --then 'torch.compile(lambda: 0)'")
    assert report["findings"][0]["evidence"]["operator_b"] == "mul"
    assert not [note for note in report["notes"] if "compilation" in note["summary"]]


@pytest.mark.long
def test_a_back_end_of_the_scripts_own_is_the_stage_after_dynamo(investigate):
    assert stage_of(investigate("--backend custom"))[0] == "backend"


@pytest.mark.long
def test_inductors_random_numbers_are_no_miscompilation(investigate):
    (finding,) = investigate("--backend inductor --dropout 0.3", a="--dropout 0.3")["findings"]
    assert (finding["cause"], finding["evidence"]["option"]) == ("rng.stream", "fallback_random")
    statement = re.search("`(.*)`", finding["fix"])[1]
    investigate(f"--backend inductor --dropout 0.3 --then {shlex.quote(statement)}", a="--dropout 0.3", status=0)


@pytest.mark.long
def test_inductors_random_numbers_hide_no_miscompilation(investigate):
    report = investigate("--backend inductor --dropout 0.3 --plant decomposition", a="--dropout 0.3")
    assert [each["evidence"].get("decomposition") for each in report["findings"]] == [None, "aten.gelu.default"]
    assert report["findings"][0]["cause"] == "rng.stream"


@pytest.mark.long
def test_a_graph_that_is_cached_from_before_a_fix_is_named(caches, monkeypatch):
    monkeypatch.setenv("TORCHINDUCTOR_CACHE_DIR", caches["TORCHINDUCTOR_CACHE_DIR"])
    with warm.command(SCRIPT) as words:
        train = shlex.join(words)
        before, after = (
            json_of("investigate", "--steps", 1, "--a", train, "--b", f"{train} --backend inductor {plant}", status=1)
            for plant in ("--plant decomposition", "")
        )
    assert before["findings"][0]["evidence"]["decomposition"] == "aten.gelu.default"
    assert after["findings"][0]["evidence"]["option"] == "fx_graph_cache"


@pytest.mark.long
def test_bisect_names_the_stage(caches):
    b = cold("--backend aot_eager --plant traced_backward")
    report = json_of("bisect", "--steps", 1, "--a", cold(), "--b", b, status=1, **caches)
    finding = report["findings"][0]
    assert (finding["cause"], finding["where"]) == ("compile.stage", "square")
    assert (finding["evidence"]["stage"], finding["evidence"]["feature"]) == ("aot_autograd", "compile")


@pytest.mark.long
def test_record_at_level_op_compiles_nothing_and_says_so(tmp_path):
    command = [TRAINDIFF, "record", "--strict", "--level", "op", "-o"]
    for side, arguments in (("a", ""), ("b", "--backend inductor --how name --plant branch")):
        environment = os.environ | {"TORCHINDUCTOR_CACHE_DIR": str(tmp_path / "cache")}
        words = [*command, tmp_path / side, "--", *shlex.split(cold(arguments))]
        done = subprocess.run(words, capture_output=True, text=True, env=environment, check=True)
    assert "runs uncompiled" in done.stderr
    assert traindiff.diff(tmp_path / "a", tmp_path / "b").verdict == "identical"


class Scaled(nn.Module):
    def __init__(self, factor):
        super().__init__()
        self.norm, self.linear, self.scale = nn.LayerNorm(8), nn.Linear(8, 8), lambda y: y * factor

    def forward(self, x):
        return x + self.scale(self.linear(self.norm(x)))


def test_level_op_runs_compiled_code_uncompiled_for_its_block_alone(tmp_path):
    graphs = []
    for side, factor in (("a", 1.0), ("b", 0.5)):
        torch.manual_seed(0)
        model = nn.Sequential(Scaled(factor), nn.Tanh())
        if side == "b":
            model = torch.compile(model, backend=lambda graph, _: graphs.append(graph) or graph.forward)
        with traindiff.record(tmp_path / side, level="op"):
            model(torch.randn(4, 8)).sum().backward()
    finding = traindiff.diff(tmp_path / "a", tmp_path / "b").findings[0]
    assert (finding["where"], finding["evidence"]["operator_b"], graphs) == ("0", "mul", [])
    model(torch.randn(4, 8))
    assert graphs


@pytest.mark.long
def test_a_branch_that_pytorch_compiles_itself_keeps_its_gradients_at_level_op(tmp_path):
    weight = torch.ones(3, requires_grad=True)
    with traindiff.record(tmp_path / "a", level="op"):
        x = nn.Linear(3, 3)(torch.ones(3))
        torch.cond(x.sum() < 100, lambda y: y * weight, lambda y: y - weight, (x,)).sum().backward()
    assert torch.equal(weight.grad, x)
