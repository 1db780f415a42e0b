"""`check` on memory and speed. What only a device has is in tests/cpp/diagnose/device_health_test.cc."""

import time

import pytest
import torch
import transformers
from torch import nn
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils.flop_counter import FlopCounterMode

from ports.interpreters import python_with
from runs import batches, command, recorded, train
from sick.checking import HERE, check, finding_of, healthy, record


@pytest.mark.parametrize(
    ("case", "largest", "remedy"),
    [("activations", "activations", "micro-batch"), ("optimizer", "optimizer_state", "optimizer's state")],
)
@pytest.mark.long
def test_out_of_memory_in_the_first_step_names_what_would_save_most(tmp_path, case, largest, remedy):
    finding = finding_of(record(tmp_path, "hungry.py", case))
    assert (finding["cause"], finding["evidence"]["kind"], finding["evidence"]["largest"]) == (
        "memory.oom",
        "first_step",
        largest,
    )
    assert finding["evidence"]["optimizer_state"] == 2 * finding["evidence"]["weights"]
    assert remedy in finding["fix"]


@pytest.mark.long
def test_a_leak_comes_before_the_error_that_it_ends_in_and_a_bounded_cache_is_none(tmp_path):
    growth, end = check(record(tmp_path / "leak", "hungry.py", "leak"))["findings"]
    assert (growth["cause"], end["cause"], end["evidence"]["kind"]) == ("memory.growth", "memory.oom", "growth")
    assert growth["evidence"]["bytes_per_step"] == pytest.approx(16 << 20, rel=0.1)
    healthy(record(tmp_path / "cache", "hungry.py", "cache"))


@pytest.mark.parametrize("framework", ["paddle", "mindspore"])
def test_the_other_frameworks_get_the_same_checks(tmp_path, framework):
    with python_with(framework) as python:
        for case in ("healthy", "nan", "late-nan", "spike", "leak"):
            python.record(
                tmp_path / case, "--trace-nan" if case == "late-nan" else "", HERE / "on_any.py", framework, case
            )
    healthy(tmp_path / "healthy")
    found = [finding_of(tmp_path / case) for case in ("nan", "late-nan", "spike")]
    assert [(f["cause"], f["step"], f["where"]) for f in found] == [
        ("nonfinite.origin", 5, "1"),
        ("nonfinite.origin", 40, "1"),
        ("loss.spike", 35, None),
    ]
    assert finding_of(tmp_path / "leak")["cause"] == "memory.growth"


def llama():
    sizes = {"hidden_size": 64, "intermediate_size": 128, "num_attention_heads": 4, "num_hidden_layers": 2}
    model = transformers.LlamaForCausalLM(transformers.LlamaConfig(vocab_size=100, tie_word_embeddings=True, **sizes))
    return model, lambda: model(torch.randint(100, (4, 48))).logits


def conv_net():
    model = nn.Sequential(
        nn.Conv2d(1, 16, 1),
        nn.Conv2d(16, 32, 3, stride=2, groups=2),
        nn.ConvTranspose2d(32, 8, 2, 2),
        nn.Flatten(),
        nn.Linear(8 * 14 * 14, 5),
    )
    return model, lambda: model(torch.randn(4, 1, 16, 16))


def encoder():
    model = nn.Sequential(nn.Embedding(100, 32), nn.TransformerEncoderLayer(32, 4, 64, batch_first=True))
    return model, lambda: model(torch.randint(100, (4, 48)))


@pytest.mark.parametrize("build", [llama, conv_net, encoder])
def test_the_flops_are_those_that_pytorch_counts(tmp_path, build):
    model, forward = build()
    with FlopCounterMode(display=False) as counter, sdpa_kernel(SDPBackend.MATH):
        forward()

    def run(*_):
        optimizer = torch.optim.SGD(model.parameters(), 1e-3)
        for _ in range(5):
            optimizer.zero_grad()
            forward().square().mean().backward()
            optimizer.step()

    notes = healthy(recorded(tmp_path, run=run), "--peak-tflops", "1000")
    speed = notes["speed.summary"]["evidence"]
    assert speed["flops_per_step"] == pytest.approx(3 * counter.get_total_flops(), rel=0.01)
    assert speed["mfu"] == pytest.approx(speed["flops_per_step"] / speed["step_seconds"] / 1e15)
    assert speed.get("tokens_per_second", 0) * speed["step_seconds"] == pytest.approx(
        0 if build is conv_net else 4 * 48
    )
    assert "bf16, compilation, fp8" in notes["speed.mfu"]["summary"]
    assert "speed.mfu" not in healthy(tmp_path, "--peak-tflops", "1e-9")


def test_time_between_the_steps_counts_as_loading_data(tmp_path):
    def slowly(data):
        for batch in data:
            time.sleep(0.05)
            yield batch

    recorded(tmp_path, data=slowly(batches(6)))
    assert healthy(tmp_path)["speed.summary"]["evidence"]["data_seconds"] >= 0.05


@pytest.mark.parametrize("rate", ["0", "-1", "fast", "nan", "1x"])
def test_a_peak_rate_must_be_a_number(tmp_path, rate):
    result = command("check", tmp_path, f"--peak-tflops={rate}")
    assert (result.returncode, "--peak-tflops" in result.stderr) == (2, True)


@pytest.mark.parametrize("dynamic", [False, None])
def test_repeated_recompilation_names_its_guard_and_a_single_one_is_a_note(tmp_path, dynamic):
    torch.compiler.reset()
    data = [(torch.randn(size, 16), torch.randint(4, (size,))) for size in range(4, 10)]

    def run(model, data):
        train(torch.compile(model, backend="eager", dynamic=dynamic), data)

    recorded(tmp_path, data=data, run=run)
    finding = finding_of(tmp_path) if dynamic is False else healthy(tmp_path)["compile.recompile"]
    assert (finding["cause"], finding["step"]) == ("compile.recompile", 1)
    assert "size mismatch at index 0. expected 4, actual 5" in finding["evidence"]["guard"]
