"""Modules inside torch.compile. Inductor's C++ takes half a minute for each model, so most of its tests are long."""

import functools
import os
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from torch import nn
from torch._dynamo.utils import counters

import traindiff
from compiled_models import Activation, Decoder, train
from runs import TRAINDIFF, Net, batches, causes, command, diff_json, recorded
from runs import train as train_net

sys.path.append(str(Path(__file__).resolve().parents[2] / "zoo"))
import forked

long = pytest.mark.long
pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning")
FAULTS = {
    "eps": ("model.forward", "blocks.1.norm2"),
    "scale": ("model.forward", "blocks.1.attention"),
    "backward": ("model.backward", "blocks.1.act"),
}


@pytest.fixture(autouse=True)
def fresh_compiler():
    torch.compiler.reset()
    counters.clear()


def decoder(folder, way=None, backend=None, model=None, recording=None, **options):
    torch.compiler.reset()
    torch.manual_seed(0)
    with traindiff.record(folder, **recording or {}):
        train(Decoder(**model or {}), way, backend, **options)
    return folder


def omitted(a, b):
    return {each["why"] for each in diff_json(a, b)[1]["coverage"]["omissions"]}


@pytest.mark.parametrize(
    ("fault", "way", "backend", "model", "options"),
    [
        ("backward", "blocks", "eager", {}, {}),
        pytest.param("scale", "model", "aot_eager", {}, {}, marks=long),
        pytest.param("eps", "in place", "eager", {"breaks": True}, {}, marks=long),
        pytest.param("backward", "model", "aot_eager", {"repeats": True, "checkpoints": True}, {}, marks=long),
        pytest.param("backward", "step", "aot_eager", {}, {}, marks=long),
        *(pytest.param(fault, "model", "inductor", {}, {}, marks=long) for fault in FAULTS),
        pytest.param("backward", "blocks", "inductor", {"checkpoints": True}, {}, marks=long),
        pytest.param("backward", "step", "inductor", {"repeats": True}, {}, marks=long),
        pytest.param("backward", "model", "inductor", {"breaks": True}, {"dynamic": True}, marks=long),
        pytest.param("eps", "model", "inductor", {}, {"autocast": True}, marks=long),
    ],
)
def test_a_fault_is_put_on_its_module_and_the_twin_passes(tmp_path, fault, way, backend, model, options):
    options = options | {"lengths": (8, 6, 5) if "dynamic" in options else (8, 8)}
    eager = decoder(tmp_path / "a", model=model, **options)
    twin = traindiff.diff(eager, decoder(tmp_path / "twin", way, backend, model, **options))
    assert twin.verdict in ("identical", "rounding"), twin
    report = traindiff.diff(eager, decoder(tmp_path / "b", way, backend, model | {"fault": fault}, **options))
    assert causes(report) == [(FAULTS[fault][0], 0, FAULTS[fault][1])], report


class Gated(nn.Module):
    """Inductor makes one kernel of its two activations and their product."""

    def __init__(self, second=nn.Sigmoid):
        super().__init__()
        self.first, self.gate = nn.Linear(16, 32), nn.Linear(16, 32)
        self.act, self.squash, self.head = nn.Tanh(), second(), nn.Linear(32, 4)

    def forward(self, x):
        return self.head(self.act(self.first(x)) * self.squash(self.gate(x)))


def with_other_values(kind):
    """The same class and operators in both runs, so that only values show the fault."""

    def build(shift=0.0):
        model = Gated(kind)
        model.squash.forward = lambda x: torch.sigmoid(x + shift)
        return model

    return build


def compiled(build, **options):
    return lambda: torch.compile(build(), **options)


@long
def test_fused_modules_are_named_as_a_span(tmp_path):
    build = with_other_values(nn.Sigmoid)
    eager = recorded(tmp_path / "a", build)
    twin = recorded(tmp_path / "twin", compiled(build))
    assert traindiff.diff(eager, twin).verdict == "rounding"
    assert "the compiler has fused it away" in omitted(eager, twin)
    report = traindiff.diff(eager, recorded(tmp_path / "b", compiled(functools.partial(build, 0.1))))
    assert causes(report) == [("model.forward", 0, "")], report
    assert report.findings[0]["evidence"]["span"] == ",act,squash"
    assert "which the compiler has fused" in report.findings[0]["summary"]


@long
def test_the_module_of_a_span_that_differs_is_named(tmp_path):
    other = recorded(tmp_path / "b", compiled(functools.partial(Gated, nn.Softsign)))
    for reference in (recorded(tmp_path / "eager", Gated), recorded(tmp_path / "compiled", compiled(Gated))):
        report = traindiff.diff(reference, other)
        assert causes(report) == [("model.forward", 0, "squash")], report
        assert "use Sigmoid in b" in report.findings[0]["fix"]


@pytest.mark.parametrize("way", ["optimizer", pytest.param("step", marks=long)])
@pytest.mark.parametrize("name", ["AdamW", "Own"])
def test_a_compiled_optimizer_is_seen(tmp_path, way, name):
    class Own(torch.optim.Optimizer):
        def __init__(self, parameters, lr):
            super().__init__(parameters, {"lr": lr})

        @torch.no_grad()
        def step(self):
            for group in self.param_groups:
                for parameter in group["params"]:
                    parameter.sub_(parameter.grad * group["lr"])

    def run(folder, is_compiled, rate):
        def steps(model, data):
            optimizer = (Own if name == "Own" else torch.optim.AdamW)(model.parameters(), lr=rate)
            if is_compiled and way == "optimizer":
                optimizer.step = torch.compile(optimizer.step, backend="eager")

            def step(inputs, labels):
                nn.functional.cross_entropy(model(inputs), labels).backward()
                optimizer.step()
                optimizer.zero_grad()

            for batch in data:
                (torch.compile(step, backend="eager") if is_compiled and way == "step" else step)(*batch)

        torch.compiler.reset()
        return recorded(tmp_path / folder, run=steps)

    eager = run("a", False, 1e-2)
    assert traindiff.diff(eager, run("twin", True, 1e-2)).verdict in ("identical", "rounding")
    assert causes(traindiff.diff(eager, run("b", True, 2e-2)))[0][:2] == ("optim.lr", 0)


@pytest.mark.parametrize("steps", ["0:4", "0:1"])
def test_a_compiled_step_shows_its_batch_and_its_targets(tmp_path, steps):
    def run(folder, data, backend):
        def loop(model, data):
            optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
            loss_of = torch.compile(lambda x, y: nn.functional.cross_entropy(model(x * 2), y), backend=backend)
            for batch in data:
                loss_of(*batch).backward()
                optimizer.step()
                optimizer.zero_grad()

        return recorded(tmp_path / folder, data=data, run=loop, steps=steps)

    data = batches(4)
    reference = run("a", data, "eager")
    assert traindiff.diff(reference, run("twin", data, "aot_eager")).verdict == "identical"
    inputs, labels = data[2]
    for name, batch in (("inputs", (inputs + 1, labels)), ("target", (inputs, (labels + 1) % 4))):
        report = traindiff.diff(reference, run(name, [*data[:2], batch, data[3]], "eager"))
        assert causes(report)[0][:2] == ("data.values", 2), report
        assert ("target" in report.findings[0]["summary"]) == (name == "target")


class InPlace(nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.act, self.second = nn.Linear(16, 32), nn.ReLU(inplace=True), nn.Linear(32, 32)
        self.same, self.left, self.right = nn.Dropout(0.0), nn.Linear(32, 4), nn.Linear(32, 4)

    def forward(self, x):
        skip = self.act(self.first(x))
        y = self.second(skip)
        y.add_(skip)
        y[:, :4] = 0
        return self.left(self.same(y)) + self.right(y)


@pytest.mark.parametrize("backend", ["eager", "aot_eager", pytest.param("inductor", marks=long)])
def test_changes_in_place_and_aliases_raise_no_alarm(tmp_path, backend):
    eager, twin = recorded(tmp_path / "a", InPlace), recorded(tmp_path / "b", compiled(InPlace, backend=backend))
    code, report = diff_json(eager, twin)
    assert code == 0, report
    assert report["coverage"]["compared"] > 0.8 * diff_json(eager, eager)[1]["coverage"]["compared"]


def test_another_back_end_is_opaque_and_its_attributes_are_compared(tmp_path):
    def own_back_end(graph, _):
        return lambda *arguments: graph(*arguments)

    eager = decoder(tmp_path / "a", lengths=(8,))
    twin = decoder(tmp_path / "twin", "model", own_back_end, lengths=(8,))
    assert traindiff.diff(eager, twin).verdict == "identical"
    assert "its compiled graph is opaque" in omitted(eager, twin)
    faulty = decoder(tmp_path / "b", "model", own_back_end, {"fault": "eps"}, lengths=(8,))
    assert causes(traindiff.diff(eager, faulty)) == [("model.forward", 0, "blocks.1.norm2")]


@long
@pytest.mark.parametrize("options", [{"triton.cudagraphs": True}, {"cpp_wrapper": True}])
def test_code_that_runs_no_python_is_opaque(tmp_path, options):
    eager, twin = recorded(tmp_path / "a", Gated), recorded(tmp_path / "b", compiled(Gated, options=options))
    assert traindiff.diff(eager, twin).verdict == "rounding"
    assert "its compiled graph is opaque" in omitted(eager, twin)


@long
def test_inductors_own_random_numbers_are_named_with_a_fix_that_works(tmp_path):
    def build():
        return nn.Sequential(nn.Linear(16, 32), nn.Dropout(0.3), nn.Tanh(), nn.Linear(32, 4))

    eager = recorded(tmp_path / "a", build)
    report = traindiff.diff(eager, recorded(tmp_path / "b", compiled(build)))
    assert causes(report) == [("rng.stream", 0, "1")], report
    assert "fallback_random = True" in report.findings[0]["fix"]
    assert "not the same" not in report.findings[0]["summary"]
    with torch._inductor.config.patch(fallback_random=True):
        torch.compiler.reset()
        assert traindiff.diff(eager, recorded(tmp_path / "fixed", compiled(build))).verdict == "rounding"


@long
def test_a_nan_is_put_on_the_fused_span(tmp_path):
    def build():
        model = Gated()
        model.squash.forward = torch.log
        return torch.compile(model)

    said = " ".join(command("check", recorded(tmp_path / "run", build)).stdout.split())
    assert "nonfinite.origin" in said
    assert "squash (Sigmoid), which the compiler has fused" in said


@long
def test_a_graph_from_before_the_recording_is_said_to_be_opaque(tmp_path):
    script = """if True:
        import sys, torch, traindiff
        from runs import Net, batches, train
        torch.manual_seed(0)
        model = torch.compile(Net(), backend="eager")
        train(model, batches(1))
        torch.compiler.set_stance("fail_on_recompile")
        with traindiff.record(sys.argv[1]):
            train(model, batches(2))"""
    subprocess.run([sys.executable, "-c", script, tmp_path], check=True, cwd=Path(__file__).parent)
    assert "its compiled module is opaque" in omitted(tmp_path, tmp_path)


SCRIPT = """if True:
    import hashlib, sys, torch
    from torch._dynamo.utils import counters, guard_failures
    from compiled_models import Decoder, train
    torch.manual_seed(0)
    model = Decoder(breaks=sys.argv[1] == "model", repeats=True)
    train(model, sys.argv[1], "inductor", lengths=(8, 6, 5), autocast=sys.argv[2] == "autocast")
    print(hashlib.sha1(b"".join(each.detach().numpy().tobytes() for each in model.parameters())).hexdigest())
    print(counters["stats"]["unique_graphs"], dict(counters["graph_break"]), sum(map(len, guard_failures.values())))"""


def run_script(*arguments, record=None, **variables):
    prefix = [TRAINDIFF, "record", "-o", record, "--"] if record else []
    line = [*prefix, sys.executable, "-c", SCRIPT, *arguments]
    options = {"cwd": Path(__file__).parent, "env": os.environ | variables, "capture_output": True, "text": True}
    return subprocess.run(line, check=True, **options).stdout


@long
@pytest.mark.parametrize(("way", "precision"), [("model", "float32"), ("blocks", "autocast"), ("step", "float32")])
def test_the_bits_the_breaks_and_the_recompilations_are_an_unrecorded_runs(tmp_path, way, precision):
    plain = run_script(way, precision)
    assert run_script(way, precision, record=tmp_path / "first") == plain
    assert run_script(way, precision, record=tmp_path / "cached") == plain
    code, report = diff_json(tmp_path / "first", tmp_path / "cached")
    assert (code, report["verdict"], report["coverage"]["only_a"]) == (0, "identical", 0)
    assert "its compiled graph is opaque" not in omitted(tmp_path / "first", tmp_path / "cached")


@long
def test_tapped_graphs_are_cached_apart(tmp_path):
    script = """if True:
        import torch
        from runs import Net, batches, train
        from torch._dynamo.utils import counters
        train(torch.compile(Net()), batches(1))
        print(counters["inductor"]["fxgraph_cache_hit"])"""

    def hits(folder=None):
        line = [*([TRAINDIFF, "record", "-o", tmp_path / folder, "--"] if folder else []), sys.executable, "-c", script]
        variables = os.environ | {"TORCHINDUCTOR_CACHE_DIR": str(tmp_path / "cache")}
        return int(subprocess.check_output(line, cwd=Path(__file__).parent, env=variables))

    def ordinary():
        return sorted(path for name in ("fxgraph", "aotautograd") for path in (tmp_path / "cache" / name).rglob("*"))

    assert hits() == 0
    before = ordinary()
    assert (hits("first"), hits("second")) == (0, 2)
    assert before
    assert ordinary() == before
    assert hits() == 2
    assert "its compiled graph is opaque" not in omitted(tmp_path / "first", tmp_path / "second")


def test_nothing_is_opaque_when_compilation_is_off(tmp_path):
    eager = recorded(tmp_path / "a")
    with torch._dynamo.config.patch(disable=True):
        off = recorded(tmp_path / "b", compiled(Net), run=train_net)
    coverage = diff_json(eager, off)[1]["coverage"]
    assert (coverage["only_a"], coverage["only_b"], coverage["omissions"]) == (0, 0, [])


@long
@pytest.mark.parametrize("layout", ["ddp", "fsdp2"])
def test_a_fault_is_placed_in_a_compiled_job(tmp_path, layout):
    program = Path(__file__).with_name("compiled_ranks.py")
    runs = {"a": ("off",), "twin": ("inductor",), "b": ("inductor", "backward")}
    jobs = [forked.Run(program, (layout, *own), tmp_path / name, tmp_path / name, 2) for name, own in runs.items()]
    assert forked.run_all(jobs, (*forked.TORCH, *forked.DISTRIBUTED)) == [0] * 3, jobs[1].stderr
    code, report = diff_json(tmp_path / "a", tmp_path / "twin")
    assert code == 0, report
    assert not any("opaque" in why for why in omitted(tmp_path / "a", tmp_path / "twin"))
    report = traindiff.diff(tmp_path / "a", tmp_path / "b")
    assert causes(report)[0] == ("model.backward", 0, "blocks.1.act"), report


def stepping(loss_of, is_compiled):
    def run(model, data):
        optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
        function = torch.compile(loss_of, backend="aot_eager") if is_compiled else loss_of
        for inputs, labels in data:
            function(model, inputs.clone(), labels).mean().backward()
            optimizer.step()
            optimizer.zero_grad()

    torch.compiler.reset()
    return run


class Cleaning(Net):
    def forward(self, x):
        return super().forward(x.nan_to_num_())


@long
@pytest.mark.parametrize("part", [0, 1], ids=["inputs", "labels"])
def test_a_batch_that_is_changed_in_place_and_the_targets_of_an_unreduced_loss_are_seen(tmp_path, part):
    def loss_of(model, x, y):
        return nn.functional.cross_entropy(model(x), y, reduction="none")

    other = [(x + 1, y) if part == 0 else (x, (y + 1) % 4) for x, y in batches(4)]
    a = recorded(tmp_path / "a", Cleaning, run=stepping(loss_of, True))
    report = traindiff.diff(a, recorded(tmp_path / "b", Cleaning, other, stepping(loss_of, True)))
    assert causes(report)[0][:2] == ("data.values", 0), report


@long
def test_a_student_is_seen_behind_its_teacher(tmp_path):
    def run(folder, is_compiled, activation):
        torch.manual_seed(1)
        teacher = nn.Linear(16, 4).requires_grad_(False)

        def loss_of(model, x, _):
            with torch.no_grad():
                wanted = teacher(x)
            return (model(x) - wanted).square()

        def build():
            model = Net()
            model.act.forward = lambda x: torch.tanh(x * (activation if len(calls) > 2 else 1))
            return model

        class Counted(list):
            def __iter__(self):
                for batch in super().__iter__():
                    calls.append(None)
                    yield batch

        calls = []
        return recorded(tmp_path / folder, build, Counted(batches(4)), stepping(loss_of, is_compiled), steps="2:3")

    eager = run("a", False, 1)
    assert traindiff.diff(eager, run("twin", True, 1)).verdict in ("identical", "rounding")
    assert causes(traindiff.diff(run("compiled", True, 1), run("b", True, 2)))[0] == ("model.forward", 2, "Net.act")


@long
def test_a_fault_before_a_view_that_is_changed_is_not_put_behind_it(tmp_path):
    class Centred(nn.Module):
        def __init__(self, factor=1.0):
            super().__init__()
            self.first, self.act = nn.Linear(16, 16), Activation(factor)
            self.second, self.head = nn.Linear(4, 4), nn.Linear(16, 4)

        def forward(self, x):
            y = self.second(self.act(self.first(x)).view(-1, 4, 4))
            y -= y.mean(-1, keepdim=True)
            return self.head(y.flatten(1))

    faulty = recorded(tmp_path / "b", compiled(functools.partial(Centred, 0.5), backend="aot_eager"))
    assert causes(traindiff.diff(recorded(tmp_path / "a", Centred), faulty)) == [("model.backward", 0, "act")]
