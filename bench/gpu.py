"""On an NVIDIA GPU: the CUDA kernel beside a plain read and the operators, and what recording adds to a step."""

from __future__ import annotations

import contextlib
import os
import sys
import tempfile
import time
from collections.abc import Callable

import torch
from w1 import llama

import traindiff
from traindiff._adapters.torch.tensors import Fingerprinter
from traindiff._core import Role

ROUNDS = 5
ELEMENTS = 1 << 29
# name, shape, role, batch size
LARGE = [
    ("weight", (-1, 4096), Role.parameter, 0),
    ("activation", (8, -1, 4096), Role.activation, 8),
    ("logits, rows of 50,257", (2, -1, 50257), Role.activation, 2),
    ("one long row", (-1,), Role.parameter, 0),
]
BILLION = {
    "hidden_size": 2048,
    "intermediate_size": 5632,
    "num_hidden_layers": 22,
    "num_attention_heads": 32,
    "num_key_value_heads": 4,
    "vocab_size": 32000,
}


def taker(path: str) -> Fingerprinter:
    os.environ["TRAINDIFF_FINGERPRINT"] = path
    made = Fingerprinter()
    del os.environ["TRAINDIFF_FINGERPRINT"]
    return made


def gpu_seconds(run: Callable[[], object], settle: Callable[[], None] = lambda: None) -> float:
    """The best of a few. The GPU is kept busy first, so that the host's time to launch doesn't count."""
    times = []
    for _ in range(ROUNDS):
        start, end = torch.cuda.Event(enable_timing=True), torch.cuda.Event(enable_timing=True)
        torch.cuda._sleep(1_000_000)
        start.record()
        run()
        end.record()
        settle()
        end.synchronize()
        times.append(start.elapsed_time(end) / 1e3)
    return min(times)


def print_large(name: str, x: torch.Tensor, role: Role, batch_size: int, with_operators: bool) -> None:
    kernel, operators = taker("kernel"), taker("operators")
    ours = gpu_seconds(lambda: kernel.take(x, role, batch_size), kernel.settle)
    read = gpu_seconds(x.view(-1).view(torch.float32).sum)
    slow = gpu_seconds(lambda: operators.take(x, role, batch_size), operators.settle) if with_operators else 0
    print(f"{name:<36}{x.nbytes / ours / 1e9:>7.0f}{read / ours:>17.2f}{f'{slow / ours:.0f}' if slow else '':>13}")


def kernels() -> None:
    print(f"{torch.cuda.get_device_name()}\n{'':<36}{'GB/s':>7}{'of a plain read':>17}{'x operators':>13}")
    for dtype, label in ((torch.float32, "fp32"), (torch.bfloat16, "bf16")):
        values = torch.randn(ELEMENTS, device="cuda", dtype=dtype)
        for name, shape, role, batch_size in LARGE:
            group = -torch.Size(shape).numel()
            print_large(
                f"{label} {name}", values[: ELEMENTS // group * group].view(shape), role, batch_size, name == "weight"
            )
        print_large(f"{label} [4, 2048, 4096]", values[: 1 << 25].view(4, 2048, 4096), Role.activation, 4, False)


def steps() -> None:
    settings = {"plain": None, "--level module": {}, "--level step": {"level": "step"}, "brief": {"steps": "1000:1001"}}
    print(f"\n{'recorded / unrecorded':<28}{'ms':>7}", *(f"{name:>16}" for name in list(settings)[1:]))
    for label, build in (
        ("W1", lambda: llama(device="cuda")),
        ("1.1B, bf16, 4 x 2048", lambda: llama(BILLION, (4, 2048), "cuda", autocast=True)),
    ):
        step = build()[1]
        best = dict.fromkeys(settings, float("inf"))
        for name, options in [*settings.items()] * 2:
            with (
                tempfile.TemporaryDirectory() as folder,
                contextlib.nullcontext() if options is None else traindiff.record(folder, **options),
            ):
                step()
                torch.cuda.synchronize()
                start = time.perf_counter()
                for _ in range(ROUNDS):
                    step()
                torch.cuda.synchronize()
                best[name] = min(best[name], (time.perf_counter() - start) / ROUNDS)
        plain = best.pop("plain")
        print(f"{label:<28}{plain * 1e3:>7.1f}", *(f"{each / plain:>16.2f}" for each in best.values()))


if __name__ == "__main__":
    if not torch.cuda.is_available():
        sys.exit("this needs an NVIDIA GPU, and a PyTorch that was built for it")
    for part in sys.argv[1:] or ("kernels", "steps"):
        {"kernels": kernels, "steps": steps}[part]()
