"""What the adapter does in another way for an older PyTorch. `make test-versions` runs these on one."""

import contextlib

import pytest
import torch
import torch.nn.functional as F

import traindiff
from runs import Net, batches, causes, recorded, train


def test_an_optimizer_is_still_seen_after_a_compiled_call(tmp_path):
    def run_with(eps):
        def run(model, data):
            torch.compile(lambda x: x + 1, backend="eager")(torch.ones(1))
            train(model, data, torch.optim.Adam(model.parameters(), eps=eps))

        return run

    report = traindiff.diff(recorded(tmp_path / "a", run=run_with(1e-8)), recorded(tmp_path / "b", run=run_with(1e-4)))
    assert [cause for cause, _, _ in causes(report)] == ["optim.eps"]


def test_the_recorder_adds_no_compiled_graph(tmp_path):
    def graphs(around):
        torch.compiler.reset()
        made = []
        with around:
            train(torch.compile(Net(), backend=lambda graph, _: made.append(graph.code) or graph), batches(2))
        return made

    plain = graphs(contextlib.nullcontext())
    assert graphs(traindiff.record(tmp_path)) == plain != []


def test_targets_are_read_after_a_block_of_saved_tensor_hooks_and_never_through_one(tmp_path):
    unpacked = []

    def run_with(hooked_loss, shift=0):
        def run(model, data):
            optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
            hooks = torch.autograd.graph.saved_tensors_hooks(lambda x: x, lambda x: unpacked.append(1) or x)
            for inputs, labels in data:
                with hooks:
                    scores = model(inputs)
                with hooks if hooked_loss else contextlib.nullcontext():
                    loss = F.cross_entropy(scores, (labels + shift) % 4)
                loss.backward()
                optimizer.step()

        return run

    run_with(True)(Net(), batches(4))
    unrecorded = len(unpacked)
    recorded(tmp_path / "hooked", run=run_with(True))
    assert len(unpacked) == 2 * unrecorded
    a, b = (recorded(tmp_path / str(shift), run=run_with(False, shift)) for shift in (0, 1))
    assert causes(traindiff.diff(a, b))[0][:2] == ("data.values", 0)


@pytest.mark.parametrize("parameters", [iter, list])
def test_clipping_is_seen_and_still_clips(tmp_path, parameters):
    def run_with(threshold):
        def run(model, data):
            optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
            for inputs, labels in data:
                optimizer.zero_grad()
                F.cross_entropy(model(inputs), labels).backward()
                torch.nn.utils.clip_grad_norm_(parameters(model.parameters()), threshold)
                norm = sum(each.grad.square().sum() for each in model.parameters()).sqrt()
                assert norm == pytest.approx(threshold, 1e-3)
                optimizer.step()

        return run

    report = traindiff.diff(recorded(tmp_path / "a", run=run_with(0.01)), recorded(tmp_path / "b", run=run_with(0.02)))
    assert causes(report)[0][:2] == ("grad.clip", 0)
