"""Scores `diff` on the loss logs of real trainings: harmless twins must pass, and faulty ones should not.

python zoo/curves.py [--seeds N] [--keep FOLDER]
"""

from __future__ import annotations

import argparse
import collections
import json
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import torch
import torch.nn.functional as F
from torch import nn

TRAINDIFF = Path(sys.executable).with_name("traindiff")
STEPS = 400
FAULT_STEP = 150
HARMLESS = ("nudged", "accumulated", "bf16", "nudged in bf16")
FAULTS = ("rate", "schedule", "seed", "shuffle", "decay", "beta", "stale", "labels", "reset", "smoothing", "sum")
SEEDS = ("seed 2", "seed 3")  # for --noise
# Every nth step, and how the loss is printed.
FORMS = ((1, ".4f"), (1, ".9g"), (10, ".4f"))

Batches = Callable[[torch.Generator], tuple[torch.Tensor, torch.Tensor]]


class Language(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.embedding = nn.Embedding(40, 32)
        self.block = nn.TransformerEncoderLayer(32, 2, 64, dropout=0.0, activation="gelu", batch_first=True)
        self.head = nn.Linear(32, 40)

    def forward(self, tokens: torch.Tensor) -> torch.Tensor:
        mask = nn.Transformer.generate_square_subsequent_mask(tokens.shape[1])
        return self.head(self.block(self.embedding(tokens), mask, is_causal=True)).transpose(1, 2)


def task(name: str) -> tuple[nn.Module, Batches, float]:
    """A model, its data, and its learning rate."""
    fixed = torch.Generator().manual_seed(99)
    if name == "language":
        chain = (3 * torch.randn(40, 40, generator=fixed)).softmax(1)

        def sentences(generator: torch.Generator) -> tuple[torch.Tensor, torch.Tensor]:
            tokens = [torch.randint(40, (16,), generator=generator)]
            for _ in range(12):
                tokens.append(torch.multinomial(chain[tokens[-1]], 1, generator=generator)[:, 0])
            text = torch.stack(tokens, 1)
            return text[:, :-1], text[:, 1:]

        return Language(), sentences, 3e-3
    teacher = torch.randn(36, 10, generator=fixed)

    def samples(generator: torch.Generator) -> tuple[torch.Tensor, torch.Tensor]:
        inputs = torch.randn(32, 36, generator=generator)
        return inputs, (inputs.tanh() @ teacher).argmax(1)

    if name == "convolution":
        layers = [nn.Unflatten(1, (1, 6, 6)), nn.Conv2d(1, 8, 3, padding=1), nn.GroupNorm(2, 8), nn.ReLU()]
        return nn.Sequential(*layers, nn.MaxPool2d(2), nn.Flatten(), nn.Linear(72, 10)), samples, 3e-3
    layers = [nn.Linear(36, 64), nn.ReLU(), nn.Linear(64, 64), nn.ReLU(), nn.Linear(64, 10)]
    return nn.Sequential(*layers), samples, 1e-2 if name == "restless" else 1e-3


def train(name: str, seed: int, variant: str) -> list[float]:
    torch.set_num_threads(1)
    seed += {"seed": 100, "seed 2": 200, "seed 3": 300}.get(variant, 0)
    torch.manual_seed(seed)
    model, batches, rate = task(name)
    if variant.startswith("nudged"):
        for parameter in model.parameters():
            parameter.data *= 1 + torch.randn_like(parameter) * (2**-14 if "bf16" in variant else 2**-24)
    optimizer = torch.optim.AdamW(
        model.parameters(),
        lr=rate * (1.3 if variant == "rate" else 1),
        betas=(0.8 if variant == "beta" else 0.9, 0.999),
        weight_decay=0.3 if variant == "decay" else 0.01,
    )
    generator = torch.Generator().manual_seed(seed)
    losses = []
    for step in range(STEPS):
        fault = variant if step >= FAULT_STEP else ""
        if step == FAULT_STEP:
            optimizer.param_groups[0]["lr"] *= 0.5 if fault == "schedule" else 1
            if fault == "reset":
                optimizer.state.clear()
            if fault == "shuffle":
                generator.manual_seed(seed + 1)
        inputs, targets = batches(generator)
        if fault == "labels":
            targets[:2] = targets[2:4]
        if fault != "stale" or step % 2:
            optimizer.zero_grad()
        parts = 2 if variant == "accumulated" else 1
        total = 0.0
        for x, y in zip(inputs.chunk(parts), targets.chunk(parts)):
            with torch.autocast("cpu", enabled="bf16" in variant):
                outputs = model(x)
            loss = F.cross_entropy(outputs.float(), y, label_smoothing=0.02 if variant == "smoothing" else 0.0) / parts
            loss = loss * (4 if variant == "sum" else 1)
            loss.backward()
            total += loss.item()
        optimizer.step()
        losses.append(total)
    return losses


def logs_of(folder: Path, name: str, seed: int, variant: str) -> list[Path]:
    paths = [folder / f"{name}-{seed}-{variant}-{every}{style}.log" for every, style in FORMS]
    if not paths[-1].exists():
        losses = train(name, seed, variant)
        for path, (every, style) in zip(paths, FORMS):
            path.write_text("".join(f"step {i} loss {losses[i]:{style}}\n" for i in range(0, STEPS, every)))
    return paths


def verdicts(folder: Path, name: str, seed: int) -> Iterator[tuple[str, str, int | None]]:
    def diff(*arguments: object) -> tuple[str, int | None]:
        report = json.loads(
            subprocess.run([TRAINDIFF, "diff", "--json", *map(str, arguments)], capture_output=True).stdout
        )
        return report["verdict"], report["findings"][0]["step"] if report["findings"] else None

    logs = {variant: logs_of(folder, name, seed, variant) for variant in ("", *HARMLESS, *FAULTS, *SEEDS)}
    for form in range(len(FORMS)):
        for variant in (*HARMLESS, *FAULTS):
            reference = logs["bf16" if variant == "nudged in bf16" else ""][form]
            yield variant, *diff(reference, logs[variant][form])
        noise = [word for other in SEEDS for word in ("--noise", logs[other][form])]
        for variant in ("seed", "labels", "sum"):
            yield f"{variant}, with --noise", *diff(logs[""][form], logs[variant][form], *noise)


def scored(job: tuple[Path, str, int]) -> list[tuple[str, str, int | None]]:
    return list(verdicts(*job))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=4)
    parser.add_argument("--first-seed", type=int, default=0)
    parser.add_argument("--keep", type=Path, help="keep the logs here, and use those that are there")
    options = parser.parse_args()
    counts: dict[str, collections.Counter[str]] = collections.defaultdict(collections.Counter)
    with tempfile.TemporaryDirectory() as scratch, ProcessPoolExecutor() as pool:
        folder = options.keep or Path(scratch)
        folder.mkdir(exist_ok=True)
        seeds = range(options.first_seed, options.first_seed + options.seeds)
        jobs = [(folder, name, seed) for name in ("calm", "restless", "convolution", "language") for seed in seeds]
        for results in pool.map(scored, jobs):
            for variant, verdict, step in results:
                counts[variant]["passed" if verdict in ("identical", "rounding") else verdict] += 1
                counts[variant]["placed"] += step is not None and FAULT_STEP <= step <= FAULT_STEP + 10
    print(f"{'':24}passed  inconclusive  diverged  at step {FAULT_STEP}-{FAULT_STEP + 10}")
    for variant, count in counts.items():
        print(f"{variant:24}{count['passed']:6}{count['inconclusive']:14}{count['diverged']:10}{count['placed']:10}")


if __name__ == "__main__":
    main()
