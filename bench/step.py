"""A recorded training step over an unrecorded one, on W1: a four-layer Llama in float32, on one thread."""

from __future__ import annotations

import contextlib
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import torch
from transformers import LlamaConfig, LlamaForCausalLM

import traindiff

ROUNDS = 8
STEPS = 3  # in each round; the first also finds the model and opens the file, and is not timed

# name, options of traindiff.record
SETTINGS: dict[str, dict[str, str] | None] = {
    "unrecorded": None,
    "--level module": {"level": "module"},
    "--level step": {"level": "step"},
    "outside --steps": {"steps": "1000:1001"},
}


def w1() -> Callable[[], None]:
    torch.manual_seed(0)
    sizes = {"hidden_size": 256, "intermediate_size": 688, "num_hidden_layers": 4, "num_attention_heads": 4}
    model = LlamaForCausalLM(LlamaConfig(vocab_size=1000, use_cache=False, **sizes))
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-3)

    def step() -> None:
        text = torch.randint(1000, (8, 128))
        model(input_ids=text, labels=text).loss.backward()
        optimizer.step()
        optimizer.zero_grad()

    return step


def seconds(step: Callable[[], None]) -> float:
    start = time.process_time()
    step()
    return time.process_time() - start


def main() -> None:
    torch.set_num_threads(1)
    step = w1()
    times: dict[str, list[float]] = {name: [] for name in SETTINGS}
    sizes: dict[str, float] = {}
    # The settings take turns, and the best time of each counts: a busy machine only adds, and to all alike.
    for _ in range(ROUNDS):
        for name, options in SETTINGS.items():
            with tempfile.TemporaryDirectory() as folder:
                with contextlib.nullcontext() if options is None else traindiff.record(folder, **options):
                    times[name].append(min([seconds(step) for _ in range(STEPS)][1:]))
                sizes[name] = sum(file.stat().st_size for file in Path(folder).iterdir()) / STEPS

    plain = min(times.pop("unrecorded"))
    print(f"\nW1: {plain * 1e3:.0f} ms of processor time for an unrecorded step")
    print(f"{'':<18}{'recorded / unrecorded':>22}{'KB a step':>12}")
    for name, taken in times.items():
        print(f"{name:<18}{min(taken) / plain:>22.2f}{sizes[name] / 1e3:>12.1f}")


if __name__ == "__main__":
    main()
