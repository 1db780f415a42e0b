"""Muon and Adafactor can't be replayed element by element, and a finding still names the term that differs."""

import functools

import pytest
import torch
import torch.nn.functional as F
from torch import nn

import traindiff
from runs import batches, recorded

has_muon = pytest.mark.skipif(not hasattr(torch.optim, "Muon"), reason="this PyTorch has no Muon")
has_adafactor = pytest.mark.skipif(not hasattr(torch.optim, "Adafactor"), reason="this PyTorch has no Adafactor")


def orthogonalised(matrix, dtype, rounds):
    is_tall = len(matrix) > len(matrix.T)
    x = (matrix.T if is_tall else matrix).to(dtype)
    x = x / (x.norm() + 1e-7)
    for _ in range(rounds):
        gram = x @ x.T
        x = 3.4445 * x + (2.0315 * gram @ gram - 4.775 * gram) @ x
    return (x.T if is_tall else x).float()


class ByMatrix(torch.optim.Optimizer):
    """It declares only its rate. `terms` go to `update`."""

    def __init__(self, parameters, lr=0.01, **terms):
        super().__init__(parameters, {"lr": lr})
        self.terms = terms

    @torch.no_grad()
    def step(self):
        for weight in self.param_groups[0]["params"]:
            weight.sub_(self.update(weight, self.state[weight], **self.terms), alpha=self.param_groups[0]["lr"])


def by_aspect(rows, columns):
    return max(1, rows / columns) ** 0.5


class Muon(ByMatrix):
    def __init__(self, parameters, decay=0.1, **terms):
        super().__init__(parameters, **terms)
        self.param_groups[0]["weight_decay"] = 0.1
        self.decay = decay

    def update(
        self, weight, state, beta=0.95, nesterov=True, sums=False, scale=by_aspect, dtype=torch.bfloat16, rounds=5
    ):
        fresh = weight.grad * (1 if sums else 1 - beta)
        momentum = state.setdefault("momentum_buffer", torch.zeros_like(weight)).mul_(beta).add_(fresh)
        direction = orthogonalised(fresh + beta * momentum if nesterov else momentum, dtype, rounds)
        return direction * scale(*weight.shape) + self.decay * weight


class Factored(ByMatrix):
    def update(self, weight, state, power=-0.8, threshold=1.0, relative=True):
        state["step"] = state.get("step", 0) + 1
        rows, columns = (
            state.setdefault(name, torch.zeros_like(mean)).lerp_(mean, state["step"] ** power)
            for name, mean in (("rows", weight.grad.square().mean(1)), ("columns", weight.grad.square().mean(0)))
        )
        direction = weight.grad / (torch.outer(rows, columns) / rows.mean()).sqrt()
        direction /= max(1, direction.square().mean().sqrt() / threshold)
        return direction * (weight.square().mean().sqrt() if relative else 1)


def float32_muon(parameters, **terms):
    return Muon(parameters, dtype=torch.float32, **terms)


def torch_muon(parameters, **settings):
    return torch.optim.Muon(parameters, lr=0.01, **settings)


def torch_adafactor(parameters):
    return torch.optim.Adafactor(parameters)


def transformers_adafactor(parameters, **settings):
    kind = pytest.importorskip("transformers.optimization").Adafactor
    return kind(parameters, **{"lr": 0.01, "relative_step": False, **settings})


def build():
    layers = [nn.Linear(*sizes, bias=False) for sizes in ((16, 48), (48, 24), (24, 32), (32, 4))]
    return nn.Sequential(layers[0], *(each for layer in layers[1:] for each in (nn.Tanh(), layer)))


def compare(folder, a, b, parts=1, seed=0, **terms):
    """b's optimizer gets `terms`, and its batches are taken in `parts`."""

    def run(make, count, model, data):
        optimizer = make(model.parameters())
        for inputs, labels in data:
            for x, y in zip(inputs.chunk(count), labels.chunk(count)):
                (F.cross_entropy(model(x), y) / count).backward()
            optimizer.step()
            optimizer.zero_grad()

    runs = {"a": functools.partial(run, a, 1), "b": functools.partial(run, functools.partial(b, **terms), parts)}
    return traindiff.diff(*(recorded(folder / name, build, batches(4, seed), runs[name], seed) for name in runs))


def case(*values, marks=()):
    return pytest.param(*values, marks=marks, id=f"{values[1].__name__}-{'-'.join(values[2])}")


FAULTS = [
    case(Muon, Muon, {"beta": 0.9}, "optim.betas", "multiply the old momentum_buffer by 0.95"),
    case(Muon, Muon, {"nesterov": False}, "optim.rule", "Nesterov"),
    case(Muon, Muon, {"decay": 0}, "optim.weight_decay", "raise the weight decay that b's step applies by about 0."),
    case(Muon, Muon, {"scale": lambda *_: 1}, "optim.rule", "multiply b's update by sqrt(max(1, rows / columns))."),
    case(Muon, Muon, {"scale": lambda *shape: 0.2 * max(shape) ** 0.5}, "optim.rule", "in place of 0.2 * sqrt(max("),
    case(Muon, Muon, {"dtype": torch.float32}, "optim.rule", "one dtype"),
    case(torch_muon, torch_muon, {"nesterov": False}, "optim.rule", "set nesterov=True", marks=has_muon),
    case(torch_muon, torch_muon, {"ns_coefficients": (3, -3.2, 1.2)}, "optim.rule", "[2]=2.0315", marks=has_muon),
    case(Factored, Factored, {"power": -0.5}, "optim.betas", "the decay rate of a's"),
    case(Factored, Factored, {"threshold": 0.5}, "optim.rule", "a threshold at which the update is clipped"),
    case(Factored, Factored, {"relative": False}, "optim.rule", "multiply b's update by the weight's root mean square"),
    case(torch_adafactor, Factored, {"lr": 0.02}, "optim.lr", "set lr=0.01", marks=has_adafactor),
    *(
        case(torch_adafactor, transformers_adafactor, *values, marks=[has_adafactor, pytest.mark.long])
        for values in (
            ({"scale_parameter": False}, "optim.rule", "the weight's root mean square"),
            ({"clip_threshold": 0.5}, "optim.rule", "set clip_threshold=1 "),
            ({"decay_rate": -0.5}, "optim.betas", "set decay_rate=-0.8 "),
        )
    ),
]
HARMLESS = [
    case(float32_muon, float32_muon, {"sums": True}),
    case(torch_muon, torch_muon, {"adjust_lr_fn": "original"}, marks=has_muon),
    case(torch_adafactor, Factored, {}, marks=has_adafactor),
    case(torch_adafactor, transformers_adafactor, {}, marks=[has_adafactor, pytest.mark.long]),
]


@pytest.mark.parametrize("parts", [1, pytest.param(2, marks=pytest.mark.long)])
@pytest.mark.parametrize(("a", "b", "terms", "cause", "advises"), FAULTS)
def test_the_term_is_named(tmp_path, a, b, terms, cause, advises, parts):
    report = compare(tmp_path, a, b, parts, **terms)
    assert [finding["cause"] for finding in report.findings] == [cause], report
    assert advises in report.findings[0]["fix"], report


@pytest.mark.parametrize("parts", [1, 2])
@pytest.mark.parametrize(("a", "b", "terms"), HARMLESS)
def test_another_implementation_is_harmless(tmp_path, a, b, terms, parts):
    report = compare(tmp_path, a, b, parts, **terms)
    assert report.verdict in ("identical", "rounding"), report


@pytest.mark.parametrize("terms", [{"sums": True}, {"rounds": 4}], ids=["harmless", "fault"])
def test_an_iteration_in_bfloat16_hides_what_rounding_could_do(tmp_path, terms):
    report = compare(tmp_path, Muon, Muon, **terms)
    assert report.verdict in (("inconclusive",) if "sums" in terms else ("inconclusive", "diverged")), report
    if report.verdict == "inconclusive":
        assert "compute the update in float32" in str(report)
