"""Faults that begin after the detailed steps, each beside a twin that differs only by rounding."""

import pytest
import torch
import torch.nn.functional as F
from torch import nn

import traindiff
from runs import batches, causes, recorded

DETAILED = "0:3"
LATE = 6


def network(rounded):
    class Rounded(nn.Module):
        def forward(self, x):
            return x * 3 / 3 if rounded else x

    return lambda: nn.Sequential(
        nn.Linear(16, 32), Rounded(), nn.BatchNorm1d(32), nn.Tanh(), nn.Dropout(0.1), nn.Linear(32, 4)
    )


def learnable(steps):
    return [(inputs, inputs[:, :4].argmax(1)) for inputs, _ in batches(steps)]


def run_with(change):
    def run(model, data):
        optimizer = torch.optim.Adam(model.parameters(), lr=1e-2)
        for step, (inputs, labels) in enumerate(data):
            if step == LATE:
                with torch.no_grad():
                    model.train(change == "evaluates in train mode")(data[0][0])
                model.train(change != "stays in eval mode")
                if change == "clears the state":
                    optimizer.state.clear()
                if change == "draws":
                    torch.rand(1)
            optimizer.zero_grad()
            loss = F.cross_entropy(model(inputs), labels)
            loss.backward()
            for parameter in model.parameters() if change == "climbs" and step >= LATE else ():
                parameter.grad.neg_()
            optimizer.step()

    return run


@pytest.fixture(scope="module")
def reference(tmp_path_factory):
    return recorded(
        tmp_path_factory.mktemp("brief") / "a", network(False), learnable(90), run_with(None), steps=DETAILED
    )


@pytest.mark.parametrize("rounded", [False, True])
@pytest.mark.parametrize(
    ("change", "expected"),
    [
        (None, []),
        ("evaluates in train mode", [("model.mode", LATE - 1, "")]),
        ("stays in eval mode", [("model.mode", LATE, "")]),
        ("clears the state", [("optim.state", LATE, None)]),
        ("draws", [("rng.stream", LATE, "")]),
    ],
)
def test_a_late_change_is_named(reference, tmp_path, change, expected, rounded):
    report = traindiff.diff(
        reference, recorded(tmp_path, network(rounded), learnable(90), run_with(change), steps=DETAILED)
    )
    assert causes(report) == expected
    assert report.verdict == ("diverged" if expected else "rounding" if rounded else "identical")


def test_losses_that_part_slowly_are_no_rounding(reference, tmp_path):
    report = traindiff.diff(
        reference, recorded(tmp_path, network(True), learnable(90), run_with("climbs"), steps=DETAILED)
    )
    [(cause, step, _)] = causes(report)
    assert cause in ("loss.curve", "unexplained")
    assert LATE <= step < LATE + 20
