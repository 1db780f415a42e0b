"""Copies of the weights that an optimizer steps, generators that data workers share, and a recomputed layer's input."""

import functools

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch.utils.checkpoint import checkpoint
from torch.utils.data import DataLoader

import traindiff
from runs import Net, batches, recorded
from sick.checking import finding_of, healthy


def with_masters(model, data, copies_back=lambda step: True, rate=0.1, left_out=0):
    weights = list(model.parameters())[left_out:]
    masters = [weight.detach().float().clone().requires_grad_() for weight in weights]
    optimizer = torch.optim.SGD(masters, lr=rate)
    for step, (inputs, labels) in enumerate(data):
        model.zero_grad()
        F.cross_entropy(model(inputs.to(weights[0].dtype)), labels).backward()
        for master, weight in zip(masters, weights):
            master.grad = weight.grad.float().clone()
        optimizer.step()
        for master, weight in zip(masters, weights if copies_back(step) else ()):
            weight.data.copy_(master.detach())


def masters_run(folder, build=Net, **options):
    return recorded(folder, build, batches(8), functools.partial(with_masters, **options))


def test_copies_that_never_reach_the_model_are_found_in_one_run_and_in_two(tmp_path):
    a, b = recorded(tmp_path / "a", data=batches(8)), masters_run(tmp_path / "b", copies_back=lambda step: False)
    finding = finding_of(b)
    assert (finding["cause"], finding["evidence"]["kind"]) == ("optim.no_update", "not_copied")
    (finding,) = traindiff.diff(a, b).findings
    assert (finding["cause"], "back into the model" in finding["fix"]) == ("optim.frozen", True)


def test_a_weight_without_a_copy_is_told_to_get_one(tmp_path):
    a, b = recorded(tmp_path / "a", data=batches(8)), masters_run(tmp_path / "b", left_out=1)
    finding = traindiff.diff(a, b).findings[0]
    assert (finding["where"], "give it a copy" in finding["fix"]) == ("first.weight", True)


@pytest.mark.parametrize(
    "options",
    [{}, {"copies_back": lambda step: step == 5}, {"build": lambda: Net().bfloat16(), "rate": 1e-6}],
    ids=["each_step", "now_and_then", "below_the_last_bit"],
)
def test_copies_that_are_written_back_are_healthy(tmp_path, options):
    healthy(masters_run(tmp_path, **options))


def test_an_optimizer_of_the_inputs_has_no_copies(tmp_path):
    def attack(model, data):
        noise = torch.full((8, 16), 0.1, requires_grad=True)
        optimizer = torch.optim.SGD([noise], lr=0.1)
        for inputs, labels in data:
            noisy = (inputs + noise.detach()).requires_grad_()
            F.cross_entropy(model(noisy), labels).backward()
            noise.grad = -noisy.grad.sign()
            optimizer.step()

    healthy(recorded(tmp_path, data=batches(8), run=attack))


@pytest.mark.parametrize("is_shared", [True, False])
def test_workers_with_one_seed_get_a_note(tmp_path, is_shared):
    loader = DataLoader(
        batches(4),
        batch_size=None,
        num_workers=2,
        worker_init_fn=lambda worker: np.random.seed(0 if is_shared else worker),
        collate_fn=lambda batch: (batch[0] + np.random.rand(), batch[1]),
        multiprocessing_context="fork",
    )
    assert ("rng.shared" in healthy(recorded(tmp_path, data=loader))) == is_shared


class Recomputing(Net):
    def __init__(self, change_input=lambda x: x, change_state=lambda layer: None):
        super().__init__()
        self.changes = [change_input, change_state]

    def forward(self, x):
        change_input, change_state = self.changes
        passes = []

        def middle(hidden):
            if passes:
                hidden = change_input(hidden)
                change_state(self.second)
            passes.append(None)
            return self.second(hidden)

        return self.head(checkpoint(middle, self.act(self.first(x)), use_reentrant=True))


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({}, []),
        ({"change_input": lambda x: x.flip(0)}, ["model.backward"]),
        ({"change_state": lambda layer: layer.bias.data.add_(1)}, ["model.forward"]),
    ],
)
def test_another_input_of_a_recomputation_is_told_from_state(tmp_path, options, expected):
    a, b = recorded(tmp_path / "a"), recorded(tmp_path / "b", functools.partial(Recomputing, **options))
    findings = [each for each in traindiff.diff(a, b).findings if "checkpointing" in each["summary"]]
    assert [(each["cause"], each["where"]) for each in findings] == [(cause, "second") for cause in expected]
