"""`check` finds what made the first NaN or Inf, and leaves masks and a loss scaler's skips alone."""

import contextlib
import re
import subprocess

import pytest
import torch
import torch.nn.functional as F
from torch import nn

import traindiff
from runs import TRAINDIFF, Net, batches, recorded, train
from sick.checking import check, finding_of, healthy, record


def layer(function):
    return type("Layer", (nn.Module,), {"forward": lambda _, x: function(x)})


def attention(row_is_open):
    def attend(x):
        mask = torch.ones(32, 32).tril(0 if row_is_open else -1).bool()
        return (
            ((x[:, :, None] * x[:, None, :]) / 8)
            .masked_fill(~mask, -torch.inf)
            .softmax(-1)
            .matmul(x[:, :, None])[..., 0]
        )

    return attend


def origin(run):
    finding = finding_of(run)
    assert finding["cause"] == "nonfinite.origin"
    return finding["step"], finding["phase"], finding["where"], finding["evidence"]["kind"]


CODE = {
    "log": (lambda x: x.relu().log(), lambda x: (x.relu() + 1).log(), "forward", "log"),
    "root": (lambda x: x.sqrt(), lambda x: (x * x + 1).sqrt(), "forward", "root"),
    "root's slope": (lambda x: (x - x.detach()).square().sqrt() + x, lambda x: (x * x + 1).sqrt(), "backward", "root"),
    "division": (lambda x: x / x.relu(), lambda x: x / (x.relu() + 1), "forward", "division"),
    "exponential": (lambda x: (x * 300).exp(), torch.exp, "forward", "overflow"),
    "softmax": (attention(False), attention(True), "forward", "masked_softmax"),
    "fp8": (
        lambda x: (x * 1e5).to(torch.float8_e5m2).float(),
        lambda x: x.to(torch.float8_e5m2).float(),
        "forward",
        None,
    ),
}


@pytest.mark.parametrize("name", CODE)
def test_code_that_makes_one_is_named_and_its_twin_is_not(tmp_path, name):
    faulty, harmless, phase, kind = CODE[name]
    found = origin(recorded(tmp_path / "b", lambda: Net(layer(faulty))))
    assert found == (0, phase, "act", kind or found[3])
    healthy(recorded(tmp_path / "a", lambda: Net(layer(harmless))))


@pytest.mark.parametrize(
    ("name", "operator", "kind"),
    [("log", "log", "log"), ("softmax", "_softmax", "masked_softmax"), ("fp8", "_to_copy", "fp8_overflow")],
)
def test_level_op_gives_the_operator_and_its_line(tmp_path, name, operator, kind):
    evidence = finding_of(recorded(tmp_path, lambda: Net(layer(CODE[name][0])), level="op"))["evidence"]
    assert (evidence["operator"], evidence["kind"]) == (operator, kind)
    assert evidence["source"].startswith("test_check_nonfinite.py:")


def test_code_between_modules_is_its_parents_in_both_passes(tmp_path):
    for phase, between in (("forward", torch.log), ("backward", lambda x: (x - x.detach()).square().sqrt() + x)):
        build = type("Between", (Net,), {"between": staticmethod(between)})
        assert origin(recorded(tmp_path / phase, build))[:3] == (0, phase, "")


@pytest.mark.parametrize("open_rows", [True, False])
def test_a_mask_that_passes_through_modules_is_no_origin(tmp_path, open_rows):
    class Masked(Net):
        def __init__(self):
            super().__init__(lambda: nn.Softmax(-1))
            self.mask = layer(lambda x: x + torch.full((8, 32), -torch.inf).triu(1 if open_rows else 0))()

        def forward(self, x):
            return self.head(self.act(self.mask(self.first(x))))

    recorded(tmp_path, Masked)
    assert healthy(tmp_path) if open_rows else origin(tmp_path) == (0, "forward", "act", "masked_softmax")


def autocast(scaler=None, gain=1.0):
    def run(model, data):
        optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
        model.second.weight.data *= gain
        for inputs, labels in data:
            optimizer.zero_grad()
            with torch.autocast("cpu", torch.float16):
                loss = F.cross_entropy(model(inputs), labels)
            scaler.scale(loss).backward()
            scaler.step(optimizer)
            scaler.update()

    return run


def test_an_overflow_of_float16_is_named_and_not_the_nan_that_follows(tmp_path):
    recorded(tmp_path, lambda: Net(layer(lambda x: x * 100)), run=autocast(torch.amp.GradScaler("cpu"), gain=1000))
    assert origin(tmp_path) == (0, "forward", "second", "fp16_overflow")


def test_a_scalers_skips_are_healthy_and_its_collapse_is_not(tmp_path):
    recorded(tmp_path / "a", data=batches(30), run=autocast(torch.amp.GradScaler("cpu", init_scale=2.0**30)))
    assert healthy(tmp_path / "a")["amp.scale"]["evidence"]["skipped"] > 8
    broken = layer(CODE["root's slope"][0])
    recorded(tmp_path / "b", lambda: Net(broken), batches(30), autocast(torch.amp.GradScaler("cpu")))
    assert [(f["cause"], f["where"]) for f in check(tmp_path / "b")["findings"]] == [
        ("nonfinite.origin", "act"),
        ("amp.scale", None),
    ]
    assert check(f"{tmp_path / 'b'}@0:10")["verdict"] == "inconclusive"


@pytest.mark.parametrize("step", [2, 25])
def test_bad_data_is_named_with_or_without_detail(tmp_path, step):
    data = batches(30)
    data[step][0][1, 1] = torch.nan
    assert origin(recorded(tmp_path, data=data)) == (step, "data", None, "data")


def test_a_batch_of_ignored_targets_is_the_losss(tmp_path):
    data = batches(4)
    data[1][1].fill_(-100)
    assert origin(recorded(tmp_path, data=data)) == (1, "loss", None, "division")


def regression(rate):
    def run(model, data):
        optimizer = torch.optim.SGD(model.parameters(), lr=rate)
        for inputs, _ in data:
            optimizer.zero_grad()
            F.mse_loss(model(inputs), inputs[:, :4]).backward()
            optimizer.step()

    return run


def test_a_divergence_is_the_learning_rates_unless_a_batch_began_it(tmp_path):
    def build():
        return Net(nn.ReLU)

    assert origin(recorded(tmp_path / "rate", build, batches(20), regression(5.0)))[3] == "learning_rate"
    healthy(recorded(tmp_path / "twin", build, batches(20), regression(0.05)))
    data = batches(20)
    data[5][0][0, 0] = 1e6
    assert origin(recorded(tmp_path / "data", build, data, regression(0.05)))[3] == "data"


def test_adam_in_float16_divides_by_zero_in_the_update(tmp_path):
    def run(model, data):
        train(model.half(), [(x.half(), y) for x, y in data], torch.optim.Adam(model.parameters()))

    assert origin(recorded(tmp_path, run=run)) == (0, "update", "first.weight", "division")


def test_a_weight_that_was_loaded_so_is_named(tmp_path):
    def build():
        model = Net()
        model.second.bias.data[0] = torch.nan
        return model

    assert origin(recorded(tmp_path, build)) == (0, "setup", "second.bias", "weights")


def opaque_back_end(graph, _):
    return lambda *arguments: graph(*arguments)


@pytest.mark.parametrize(
    ("backend", "expected"), [("aot_eager", ("act.0", "log")), (opaque_back_end, ("act", "compiled"))]
)
def test_compiled_code_is_looked_into_or_named_as_such(tmp_path, backend, expected):
    def build():
        model = Net(lambda: nn.Sequential(layer(torch.log)(), nn.Tanh()))
        model.act = torch.compile(model.act, backend=backend)
        return model

    assert origin(recorded(tmp_path, build)) == (0, "forward", *expected)


@pytest.mark.parametrize("arguments", ["nan", "nan guard"])
@pytest.mark.long
def test_a_nan_at_step_500_is_traced_by_the_printed_command_and_at_once_with_trace_nan(tmp_path, arguments):
    brief = finding_of(record(tmp_path / "a run", "long.py", arguments))
    assert (brief["step"], brief["phase"], brief["where"]) == (500, "forward", None)
    subprocess.run(re.search("`(traindiff record .*)`", brief["fix"])[1], shell=True, env={"PATH": TRAINDIFF.parent})
    assert origin(tmp_path / "a run-step500") == (500, "forward", "norm", "division")
    assert origin(record(tmp_path / "traced", "long.py", arguments, "--trace-nan")) == (
        500,
        "forward",
        "norm",
        "division",
    )


def test_trace_nan_leaves_a_healthy_run_healthy_and_brief(tmp_path):
    traced = record(tmp_path / "traced", "long.py", flags="--trace-nan")
    healthy(traced)
    assert check(traced)["coverage"]["judged_steps"] == [0, 19]


@pytest.mark.long
def test_it_is_found_on_the_rank_where_it_began(tmp_path):
    finding = finding_of(record(tmp_path, "ranks.py", "nan 3"))
    assert (finding["cause"], finding["step"], finding["ranks"]) == ("nonfinite.origin", 3, [1])


@pytest.mark.parametrize("step", [3, 25])
@pytest.mark.parametrize("ending", ["break", "raise", "sound"])
def test_a_loss_that_the_script_stops_at_before_backward(tmp_path, step, ending):
    torch.manual_seed(0)
    with contextlib.suppress(ArithmeticError), traindiff.record(tmp_path):
        model = Net()
        optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
        for index, (inputs, _) in enumerate(batches(30)):
            loss = (model(inputs).square() + (-9 if index == step and ending != "sound" else 1)).log().mean()
            if index == step and ending == "raise":
                raise ArithmeticError("the loss is NaN")
            if index == step:
                break
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
    found = [(each["cause"], each["step"], each["phase"]) for each in check(tmp_path)["findings"]]
    assert found[:1] == ([] if ending == "sound" else [("nonfinite.origin", step, "loss")])


@pytest.mark.parametrize("step", [3, 25])
def test_a_batch_that_the_script_leaves_out_is_a_note_unless_it_spoils_a_buffer(tmp_path, step):
    def run(model, data):
        optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
        for inputs, labels in data:
            if (loss := F.cross_entropy(model(inputs), labels)).isfinite():
                optimizer.zero_grad()
                loss.backward()
                optimizer.step()

    data = batches(28)
    data[step][0][0, 0] = torch.nan
    assert healthy(recorded(tmp_path / "a", Net, data, run))["nonfinite.origin"]["step"] == step
    assert origin(recorded(tmp_path / "b", lambda: Net(lambda: nn.BatchNorm1d(32)), data, run))[0] == step


def test_scores_that_overflow_with_no_mask_are_no_masked_row(tmp_path):
    def gram(x):
        return ((x * 300) @ (x * 300).T).softmax(-1) @ x

    assert origin(recorded(tmp_path, lambda: Net(layer(gram)), run=autocast(torch.amp.GradScaler("cpu"))))[2:] == (
        "act",
        "fp16_overflow",
    )
