"""W1 under traindiff, PyTorch's DebugMode and msprobe, and each tool's comparison of two runs.

msprobe has an environment of its own, .venv-msprobe, which `make bench` makes.
"""

from __future__ import annotations

import contextlib
import json
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import torch
from w1 import llama

PEER = Path(__file__).resolve().parents[1] / ".venv-msprobe/bin"
TRAINDIFF = Path(sys.executable).with_name("traindiff")
STEPS = 20


def ratio(step: Callable[[], None], watched: Callable[[], None], rounds: int) -> float:
    """Processor time; the two take turns, and the best of each counts."""
    best = [float("inf")] * 2
    for _ in range(rounds):
        for side, run in enumerate((step, watched)):
            start = time.process_time()
            run()
            best[side] = min(best[side], time.process_time() - start)
    return best[1] / best[0]


def under_msprobe(task: str, folder: str, steps: int) -> None:
    from msprobe.pytorch import PrecisionDebugger

    (model, step), plain = llama(), llama()[1]
    debugger = PrecisionDebugger(task=task, dump_path=folder, level="L0")

    def watched() -> None:
        debugger.start(model)
        step()
        debugger.stop()
        debugger.step()

    print("ratio", ratio(plain, watched, steps))


def msprobe(task: str, folder: Path, steps: int) -> None:
    command = [PEER / "python", __file__, task, folder, str(steps)]
    printed = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    size = sum(file.stat().st_size for file in folder.rglob("*") if file.is_file())
    print(
        f"{f'msprobe, {task}':<24}{float(printed.rpartition('ratio')[2].split()[0]):>22.2f}{size / steps / 1e3:>12,.0f}"
    )


def debug_mode() -> None:
    from torch.utils._debug_mode import DebugMode

    step = llama()[1]

    def watched() -> None:
        with DebugMode(), DebugMode.log_tensor_hashes():
            step()

    print(f"{'DebugMode, with hashes':<24}{ratio(step, watched, 5):>22.2f}")


def record(folder: Path, attention: str) -> None:
    import traindiff

    model, step = llama()
    model.set_attn_implementation(attention)
    with traindiff.record(folder):
        for _ in range(STEPS):
            step()


def wall_seconds(*command: object) -> tuple[float, bytes]:
    start = time.perf_counter()
    printed = subprocess.run(list(map(str, command)), capture_output=True, check=True).stdout
    return time.perf_counter() - start, printed


def main(folder: Path) -> None:
    print(f"{'W1':<24}{'recorded / unrecorded':>22}{'KB a step':>12}")
    debug_mode()
    msprobe("tensor", folder / "tensors", 3)
    for side in "ab":
        with contextlib.redirect_stdout(sys.stdout if side == "a" else None):
            msprobe("statistics", folder / f"msprobe-{side}", STEPS)
    record(folder / "a", "sdpa")
    record(folder / "b", "eager")
    ours, report = min(wall_seconds(TRAINDIFF, "diff", "--json", folder / "a", folder / "b") for _ in range(5))
    assert json.loads(report)["verdict"] == "rounding"
    theirs = 0.0
    for step in range(STEPS):
        a, b = (next((folder / f"msprobe-{side}/step{step}").rglob("dump.json")) for side in "ab")
        theirs += wall_seconds(PEER / "msprobe", "compare", "-tp", b, "-gp", a, "-o", folder / "compared")[0]
    print(f"diff of {STEPS} steps takes {ours:.3f} s, and msprobe's compare {theirs / ours:.0f} times as long")


if __name__ == "__main__":
    torch.set_num_threads(1)
    if len(sys.argv) > 1:
        under_msprobe(sys.argv[1], sys.argv[2], int(sys.argv[3]))
    else:
        with tempfile.TemporaryDirectory() as scratch:
            main(Path(scratch))
