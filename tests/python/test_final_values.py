"""Averages, targets and last changes. Each fault has a twin, and both are tried with rounding beside them."""

import copy
import gc
import weakref

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.optim.swa_utils import AveragedModel, get_ema_multi_avg_fn

import traindiff
from runs import Net, batches, causes, command, recorded, train


class Rounded(Net):
    def between(self, x):
        return x * 3 / 3


def reports(tmp_path, run_with, fault, rounded, steps=6, **options):
    other = Rounded if rounded else Net
    data = batches(steps)
    a = recorded(tmp_path / "a", Net, data, run_with(None), **options)
    twin = traindiff.diff(a, recorded(tmp_path / "twin", other, data, run_with(None), **options))
    assert twin.verdict == ("rounding" if rounded else "identical"), twin
    return traindiff.diff(a, recorded(tmp_path / "b", other, data, run_with(fault), **options))


def by_class(model, decay):
    average = AveragedModel(model, multi_avg_fn=get_ema_multi_avg_fn(decay))
    return lambda: average.update_parameters(model)


def by_name(model, decay):
    shadow = {name: value.clone() for name, value in model.state_dict().items()}
    return lambda: [shadow[name].lerp_(value, 1 - decay) for name, value in model.state_dict().items()]


def by_list(model, decay):
    shadow = [each.detach().clone() for each in model.parameters()]
    return lambda: torch._foreach_lerp_(shadow, [each.detach() for each in model.parameters()], 1 - decay)


@pytest.mark.parametrize("rounded", [False, True])
@pytest.mark.parametrize("fault", [0.8, 1.0])
@pytest.mark.parametrize("averaging", [by_class, by_name, by_list])
@pytest.mark.long
def test_an_average_that_is_never_called(tmp_path, averaging, fault, rounded):
    alive = []

    def run_with(decay):
        def run(model, data):
            update = averaging(model, decay or 0.9)
            alive[:] = [update]
            for batch in data:
                train(model, [batch])
                update()

        return run

    [(cause, step, where)] = causes(reports(tmp_path, run_with, fault, rounded, steps=8))
    assert (cause, step, where.partition(".")[2]) == ("weights.values", 7, "first.bias")


def test_an_average_that_is_freed_before_its_model(tmp_path):
    def run_with(decay):
        def run(model, data):
            average = copy.deepcopy(model)
            for batch in data:
                train(model, [batch])
                average.head.weight.data.lerp_(model.head.weight.data, decay or 0.1)

        return run

    assert causes(reports(tmp_path, run_with, 0.2, False)) == [("weights.values", 5, "Net.head.weight")]


def test_another_model_that_is_only_there_is_no_copy(tmp_path):
    old, new = (torch.manual_seed(0) and Net() for _ in range(2))
    for name, model in (("a", old), ("b", new)):
        with traindiff.record(tmp_path / name):
            train(model, batches(4))
    report = traindiff.diff(tmp_path / "a", tmp_path / "b")
    assert (report.verdict, report.notes) == ("identical", [])


@pytest.mark.parametrize("rounded", [False, True])
@pytest.mark.parametrize("in_cycle", [False, True])
def test_a_change_after_the_last_update(tmp_path, rounded, in_cycle):
    def run_with(factor):
        def run(model, data):
            vars(model)["itself"] = model if in_cycle else None
            train(model, data)
            model.head.weight.data.mul_(factor or 1)

        return run

    report = reports(tmp_path, run_with, 1.01, rounded, steps=30)
    assert causes(report) == [("weights.values", 29, "head.weight")]
    assert report.findings[0]["run"] == "b"


def test_a_frozen_weight_that_changes_after_the_detailed_steps_and_is_not_used(tmp_path):
    def run_with(shift):
        def run(model, data):
            model.spare = nn.Parameter(torch.ones(5), requires_grad=False)
            train(model, data)
            model.spare += shift or 0

        return run

    assert causes(reports(tmp_path, run_with, 0.5, True, steps=24)) == [("weights.values", 23, "spare")]


@pytest.mark.parametrize("ending", ["returns", "is collected"])
def test_the_last_update_by_hand_of_a_model_that_is_gone(tmp_path, ending):
    def work(rate):
        torch.manual_seed(0)
        model = Net()
        vars(model)["itself"] = model if ending == "is collected" else None
        F.cross_entropy(model(batches(1)[0][0]), batches(1)[0][1]).backward()
        for parameter in model.parameters():
            parameter.data = parameter.data - rate * parameter.grad
        return weakref.ref(model.first.weight)

    for name, rate in (("a", 0.1), ("b", 0.2)):
        with traindiff.record(tmp_path / name):
            weight = work(rate)
            gc.collect()
            assert weight() is None
    assert [cause for cause, _, _ in causes(traindiff.diff(tmp_path / "a", tmp_path / "b"))] == ["optim.lr"]


@pytest.mark.parametrize("rounded", [False, True])
@pytest.mark.parametrize("moment", ["before the student", "after the update"])
def test_a_teachers_own_effect_does_not_excuse_it(tmp_path, moment, rounded):
    def run_with(rate):
        def run(model, data):
            teacher = copy.deepcopy(model).requires_grad_(False)
            optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
            for inputs, labels in data:
                optimizer.zero_grad()
                goal = teacher(inputs) if moment == "before the student" else 0
                F.cross_entropy(model(inputs) - goal, labels).backward()
                optimizer.step()
                for own, student in zip(teacher.parameters(), model.parameters()):
                    own.lerp_(student.data, rate or 0.01)
                if moment == "after the update":
                    with torch.no_grad():
                        teacher(inputs)

        return run

    [(cause, step, _)] = causes(reports(tmp_path, run_with, 0.02, rounded))
    assert cause in ("weights.values", "init.weights")
    assert step == (moment == "before the student")


@pytest.mark.parametrize("updates", [False, True])
def test_a_freed_and_partly_frozen_model_has_only_the_update_that_it_made(tmp_path, updates):
    def one_pass(model, data):
        model.first.requires_grad_(False)
        F.cross_entropy(model(data[0][0]), data[0][1]).backward()
        if updates:
            model.head.bias.data -= model.head.bias.grad

    shown = command("show", recorded(tmp_path / "run", run=one_pass), "--step", 0).stdout
    assert ("updated" in shown) == updates


def test_parameters_that_outlive_their_model_are_no_copy_of_it(tmp_path):
    kept = []

    def run(model, data):
        kept.append(list(model.parameters()))
        train(model, data)

    # Of shapes that no other test's leftovers have.
    folder = recorded(tmp_path / "run", lambda: nn.Sequential(nn.Linear(16, 7), nn.Linear(7, 4)), run=run)
    assert "copy" not in command("show", folder, "--step", 3).stdout
