"""A finding names the argument, the setting or the term at fault, and its fix only what the runs have."""

import json
import types

import pytest
import torch
import torch.nn.functional as F
from torch import nn

import traindiff
from runs import Net, batches, causes, command, recorded, train


def compare(folder, a, b):
    """Each is the options of `recorded`."""
    return traindiff.diff(recorded(folder / "a", **a), recorded(folder / "b", **b))


def assert_first(report, cause, where, says, advises):
    assert causes(report)[:1] == [(cause, 0, where)], report
    assert says in report.findings[0]["summary"], report
    assert advises in report.findings[0]["fix"], report


class Mixer(nn.Module):
    def __init__(self):
        super().__init__()
        self.inner, self.outer = nn.Linear(16, 16), nn.Linear(16, 16)

    def forward(self, x, mask=None, scale=1.0, use_cache=False):
        x = self.inner(x)
        return self.outer((x if mask is None else x * mask).mul(scale).softmax(-1))


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.mixer = Mixer()

    def forward(self, x, **options):
        return x + self.mixer(x, **options)


def passing(**options):
    class Stack(nn.Module):
        def __init__(self):
            super().__init__()
            self.block, self.head = Block(), nn.Linear(16, 4)

        def forward(self, x):
            return self.head(self.block(x, **options))

    return {"build": Stack}


@pytest.mark.parametrize(
    ("a", "b", "says", "advises"),
    [
        ({"mask": torch.arange(16) < 8}, {}, "Only a passes the argument `mask` to block (Block)", "pass `mask`"),
        ({"scale": 2.0}, {}, "Only a passes the argument `scale=2", "pass `scale=2"),
        ({"scale": 2.0}, {"scale": 3.0}, "b `scale=3", "pass `scale=2"),
    ],
)
def test_an_argument_is_put_on_the_caller(tmp_path, a, b, says, advises):
    assert_first(compare(tmp_path, passing(**a), passing(**b)), "model.forward", "block", says, advises)


def test_arguments_that_change_nothing_pass(tmp_path):
    report = compare(tmp_path, passing(), passing(mask=torch.ones(16), scale=1.0, use_cache=True))
    assert report.verdict in ("identical", "rounding"), report


class Adapter(nn.Module):
    def __init__(self, base, scaling=2.0, gain=1.0, name="default", unused=0.0, alpha=8):
        super().__init__()
        self.base, self.name = base.requires_grad_(False), name
        self.down, self.up = nn.Linear(base.in_features, 4), nn.Linear(4, base.out_features, bias=False)
        nn.init.zeros_(self.up.weight)
        self.scaling, self.alpha = {name: scaling}, {name: alpha}
        self.config = types.SimpleNamespace(gain=gain, other_dropout=unused)

    def forward(self, x):
        return self.base(x) * self.config.gain + self.up(self.down(x)) * self.scaling[self.name]


def adapted(targets=("second",), **options):
    def build():
        net = Net()
        for target in targets:
            setattr(net, target, Adapter(getattr(net, target), **options))
        return net

    return {"build": build}


@pytest.mark.parametrize(
    ("options", "cause", "setting"),
    [({"scaling": 4.0}, "model.backward", "scaling[default]=2"), ({"gain": 1.5}, "model.forward", "config.gain=1")],
)
def test_settings_in_dictionaries_and_configurations_count(tmp_path, options, cause, setting):
    report = compare(tmp_path, adapted(), adapted(**options))
    assert_first(report, cause, "second", setting.partition("=")[0], f"set {setting}")
    assert "no value" not in str(report)


def test_the_argument_behind_a_setting_is_the_one_to_set(tmp_path):
    report = compare(tmp_path, adapted(), adapted(scaling=4.0, alpha=16))
    assert_first(report, "model.backward", "second", "scaling[default] is 2.0", "set alpha=8 where")
    report = traindiff.diff(tmp_path / "a", recorded(tmp_path / "c", **adapted(alpha=16)))
    assert (report.verdict, report.notes) == ("identical", [])


def test_an_entry_that_the_code_never_reads_is_not_recorded_and_a_private_key_is_masked(tmp_path):
    report = compare(tmp_path, adapted(name="zqvortan"), adapted(name="zqvortan", unused=0.5))
    assert (report.verdict, report.notes) == ("identical", [])
    report = traindiff.diff(tmp_path / "a", recorded(tmp_path / "c", **adapted(name="zqvortan", scaling=3.0)))
    assert "scaling[***" in report.findings[0]["summary"]
    assert "zqvortan" not in str(report)


def test_equal_names_pair_before_equal_values(tmp_path):
    """b's extra adapter draws the numbers that a's has."""
    report = compare(tmp_path, adapted(("head",)), adapted(("second", "head")))
    assert_first(report, "model.structure", "second.down.weight", "b has the parameter", "remove")


class Transposed(nn.Module):
    def __init__(self, linear, turn=True):
        super().__init__()
        self.weight = nn.Parameter((linear.weight.T if turn else linear.weight).contiguous().detach().clone())
        self.bias = linear.bias

    def forward(self, x):
        return x @ self.weight + self.bias


@pytest.mark.parametrize("turn", [False, True])
def test_a_square_weight_that_was_not_transposed(tmp_path, turn):
    def build():
        net = Net()
        net.first, net.second, net.head = Transposed(net.first), Transposed(net.second, turn), Transposed(net.head)
        return net

    report = compare(tmp_path, {}, {"build": build})
    if turn:
        assert report.verdict in ("identical", "rounding"), report
    else:
        assert_first(report, "init.weights", "second.weight", "other way round", "transpose this weight")


def engine(keeps, masters, threshold=1e9):
    """It takes the gradients out of the parameters after each of four micro-batches, unless `keeps` is None."""

    def run(model, data):
        parameters = list(model.parameters())
        flat = nn.utils.parameters_to_vector(parameters).detach().requires_grad_()
        optimizer = torch.optim.SGD([flat] if masters else parameters, lr=0.1)
        for inputs, labels in data:
            shares = []
            for x, y in zip(inputs.chunk(4), labels.chunk(4)):
                F.cross_entropy(model(x), y).backward()
                if keeps is not None:
                    shares.append([each.grad for each in parameters])
                    model.zero_grad()
            sums = [each.grad for each in parameters] if keeps is None else list(map(sum, zip(*shares[-keeps:])))
            flat.grad = nn.utils.parameters_to_vector(sums)
            nn.utils.clip_grad_norm_([flat], threshold)
            for each, gradient in zip(parameters, sums):
                each.grad = None if masters else gradient
            optimizer.step()
            model.zero_grad()
            if masters:
                nn.utils.vector_to_parameters(flat.detach().clone(), parameters)

    return {"run": run}


@pytest.mark.parametrize("masters", [False, True])
@pytest.mark.parametrize("keeps", [1, 3, 4])
def test_gradients_are_followed_to_the_optimizer(tmp_path, keeps, masters):
    report = compare(tmp_path, engine(None if keeps == 4 else 4, masters), engine(keeps, masters))
    if keeps == 4:
        assert report.verdict in ("identical", "rounding"), report
    else:
        assert_first(report, "grad.lost", "first.weight", f"only {keeps} of the 4", "overwrite")
        assert len(report.findings) == 1, report


def test_masters_that_are_clipped_otherwise(tmp_path):
    assert causes(compare(tmp_path, engine(4, True, 0.5), engine(4, True, 0.25)))[0][:2] == ("grad.clip", 0)


def with_main_grad(moves, in_hook, clears=True):
    """`moves` gets a `main_grad`, a gradient and the number of its micro-batch."""

    def run(model, data):
        parameters, index = list(model.parameters()), 0

        def move(parameter):
            moves(parameter.main_grad, parameter.grad, index)
            parameter.grad = None

        for each in parameters:
            each.main_grad = torch.zeros_like(each)
            if in_hook:
                each.register_post_accumulate_grad_hook(move)
        optimizer = torch.optim.SGD(parameters, lr=0.1)
        for inputs, labels in data:
            for index, (x, y) in enumerate(zip(inputs.chunk(4), labels.chunk(4))):  # noqa: B007
                F.cross_entropy(model(x), y).backward()
                for each in () if in_hook else parameters:
                    move(each)
            for each in parameters:
                each.grad = each.main_grad.clone()
            optimizer.step()
            optimizer.zero_grad()
            for each in parameters if clears else ():
                each.main_grad.zero_()

    return {"run": run}


def adds(main, gradient, _index):
    main.add_(gradient)


def overwrites(main, gradient, _index):
    main.copy_(gradient)


def overwrites_first(main, gradient, index):
    (adds if index else overwrites)(main, gradient, index)


@pytest.mark.parametrize("in_hook", [True, False])
def test_a_main_grad_that_is_overwritten(tmp_path, in_hook):
    report = compare(tmp_path, with_main_grad(adds, in_hook), with_main_grad(overwrites, in_hook))
    assert_first(report, "grad.lost", "first.weight", "only 1 of the 4", "overwrite")
    assert len(report.findings) == 1, report


@pytest.mark.parametrize("in_hook", [True, False])
@pytest.mark.parametrize(("moves", "clears"), [(adds, True), (overwrites_first, False)])
def test_a_main_grad_that_gets_the_sum_is_harmless(tmp_path, in_hook, moves, clears):
    report = compare(tmp_path, engine(None, False), with_main_grad(moves, in_hook, clears))
    assert report.verdict in ("identical", "rounding"), report


def test_a_main_grad_that_is_applied_by_hand_is_harmless(tmp_path):
    def by_hand(moves):
        def run(model, data):
            for inputs, labels in data:
                for each in model.parameters():
                    each.grad = None
                    if moves:
                        each.main_grad = torch.zeros_like(each)
                for x, y in zip(inputs.chunk(4), labels.chunk(4)):
                    F.cross_entropy(model(x), y).backward()
                    for each in model.parameters() if moves else ():
                        each.main_grad += each.grad
                        each.grad = None
                for each in model.parameters():
                    each.data -= 0.1 * (each.main_grad if moves else each.grad)

        return {"run": run}

    report = compare(tmp_path, by_hand(False), by_hand(True))
    assert report.verdict in ("identical", "rounding"), report


class HandWritten(torch.optim.Optimizer):
    def __init__(self, parameters, rule, **settings):
        super().__init__(parameters, settings)
        self.rule = rule

    @torch.no_grad()
    def step(self):
        for group in self.param_groups:
            for weight in group["params"]:
                state = self.state[weight]
                if not state:
                    state.update(step=0, exp_avg=torch.zeros_like(weight), exp_avg_sq=torch.zeros_like(weight))
                state["step"] += 1
                self.rule(weight, state, group)


class Lion(HandWritten):
    pass


def adam(kept=lambda beta: beta, rate=1.0):
    def rule(weight, state, group):
        first, second = group["betas"]
        state["exp_avg"].lerp_(weight.grad, 1 - kept(first))
        state["exp_avg_sq"].lerp_(weight.grad.square(), 1 - kept(second))
        root = (state["exp_avg_sq"] / (1 - second ** state["step"])).sqrt() + group["eps"]
        weight.addcdiv_(state["exp_avg"], root, value=-rate * group["lr"] / (1 - first ** state["step"]))

    return rule


def lion(weight, state, group):
    weight.sub_(state["exp_avg"].lerp(weight.grad, 1 - group["betas"][0]).sign(), alpha=group["lr"])
    state["exp_avg"].lerp_(weight.grad, 1 - group["betas"][1])


def relative(stores):
    def rule(weight, _state, group):
        rate = group["lr"] * weight.square().mean().sqrt().item()
        group["lr"] = rate if stores else group["lr"]
        weight.sub_(F.normalize(weight.grad, dim=-1), alpha=rate)

    return rule


def optimized(rule, kind=HandWritten, **changes):
    settings = {"lr": 0.01, "betas": (0.9, 0.99), "eps": 1e-8, **changes}
    return {
        "data": batches(8),
        "run": lambda model, data: train(model, data, kind(model.parameters(), rule, **settings)),
    }


@pytest.mark.parametrize(
    ("a", "b", "cause", "says", "advises"),
    [
        (optimized(adam()), optimized(adam(lambda beta: 1 - beta)), "optim.betas", "keeps 1 - beta1", "swap the two"),
        (optimized(adam()), optimized(adam(rate=3.0)), "optim.lr", "Both declare lr=0.01", "that it declares"),
        (optimized(relative(False)), optimized(relative(True)), "optim.lr", "inside step()", "local variable"),
        (optimized(lion, Lion), optimized(lion, Lion, betas=(0.9, 0.9)), "optim.betas", "beta2 0.9", "betas[1]=0.99"),
    ],
    ids=["complement", "undeclared", "own rate", "lion"],
)
def test_the_term_of_an_optimizer_is_named(tmp_path, a, b, cause, says, advises):
    report = compare(tmp_path, a, b)
    # A rate that compounds is still right for the first parameter.
    assert_first(report, cause, "first.bias" if "step()" in says else "first.weight", says, advises)
    assert len(report.findings) == 1, report
    assert "scheduler" not in str(report)


def test_a_container_is_read_by_the_optimizers_that_it_steps(tmp_path):
    class Container(torch.optim.Optimizer):
        def __init__(self, model, rate):
            self.optimizers = [torch.optim.SGD(model.parameters(), lr=rate)]
            super().__init__(model.parameters(), {"lr": 0.1})

        def step(self):
            self.optimizers[0].step()

    def run(rate):
        return {"run": lambda model, data: train(model, data, Container(model, rate))}

    assert_first(compare(tmp_path, run(0.1), run(0.2)), "optim.lr", "first.weight", "b's SGD uses", "set lr=0.1")


def test_a_step_that_schedules_its_own_rate_is_harmless(tmp_path):
    class Decaying(torch.optim.SGD):
        def step(self):
            super().step()
            self.param_groups[0]["lr"] /= 2

    def outside(model, data):
        optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
        for batch in data:
            train(model, [batch], optimizer)
            optimizer.param_groups[0]["lr"] /= 2

    inside = {"run": lambda model, data: train(model, data, Decaying(model.parameters(), lr=0.1))}
    assert compare(tmp_path, {"run": outside}, inside).verdict == "identical"


def with_loss(loss, build=Net):
    def run(model, data):
        optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
        for inputs, labels in data:
            loss(model(inputs), labels).backward()
            optimizer.step()
            optimizer.zero_grad()

    return {"run": run, "build": build}


def policy_gradient(advantages):
    def loss(logits, actions):
        chosen = logits.log_softmax(1).gather(1, actions[:, None])[:, 0]
        return -((chosen - chosen.detach()).exp() * advantages).mean()

    return with_loss(loss)


def preference(beta):
    return with_loss(lambda logits, _: -F.logsigmoid(beta * (logits - logits.detach())).mean())


ADVANTAGES = torch.tensor([1.0, -1, 2, -2, 0.5, -0.5, 3, -3])


@pytest.mark.parametrize(
    ("a", "b", "says", "advises"),
    [
        (policy_gradient(ADVANTAGES), policy_gradient(ADVANTAGES.sign()), "Its gradient differs", "advantages"),
        (policy_gradient(ADVANTAGES), policy_gradient(ADVANTAGES / 2), "Its gradient is 0.5 times", "advantages"),
        (preference(0.1), preference(0.2), "gradient is 2 times", "beta"),
    ],
    ids=["advantages", "their scale", "beta"],
)
def test_equal_losses_with_other_weights(tmp_path, a, b, says, advises):
    assert_first(compare(tmp_path, a, b), "loss.value", None, says, advises)


class WithPenalty(Net):
    def forward(self, x):
        return super().forward(x), self.first(x).square().mean()


def test_an_auxiliary_loss_that_reaches_the_graph_in_one_run(tmp_path):
    a = with_loss(lambda outputs, labels: F.cross_entropy(outputs[0], labels) + outputs[1], WithPenalty)
    b = with_loss(lambda outputs, labels: F.cross_entropy(outputs[0], labels), WithPenalty)
    assert_first(compare(tmp_path, a, b), "loss.value", None, "Only in a does backward reach", "to b's loss")


class Halved(torch.autograd.Function):
    forward = staticmethod(lambda _context, x: x.clone())
    backward = staticmethod(lambda _context, gradient: gradient / 2)


@pytest.mark.parametrize("between", [Halved.apply, lambda x: (x + x.detach()) / 2])
def test_gradcheck_is_advised_only_for_a_hand_written_backward(tmp_path, between):
    def build():
        net = Net()
        net.between = between
        return net

    (finding,) = compare(tmp_path, {}, {"build": build}).findings
    assert (finding["cause"], "gradcheck" in finding["fix"]) == ("model.backward", between == Halved.apply)


@pytest.mark.parametrize("least", [0, 1])
def test_a_nan_in_rows_that_the_loss_ignores_is_blamed_where_it_is_born(tmp_path, least):
    class Mean(nn.Module):
        def forward(self, x):
            counts = (torch.arange(8)[:, None] > 0).float()
            return x * counts / counts.clamp(min=least)

    def ignoring_first(logits, labels):
        return F.cross_entropy(logits, labels.index_fill(0, torch.tensor(0), -100))

    run = recorded(tmp_path, **with_loss(ignoring_first, lambda: Net(Mean)))
    findings = json.loads(command("check", "--json", run).stdout)["findings"]
    found = [(each["step"], each["phase"], each["where"], each["evidence"]["kind"]) for each in findings]
    assert found == ([] if least else [(0, "forward", "act", "division")])
