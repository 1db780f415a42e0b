"""How fast logs are read, and in how much memory checkpoints are compared. It needs 9 GB of temporary files.

python bench/files.py [logs] [checkpoints]
"""

from __future__ import annotations

import json
import math
import os
import random
import subprocess
import sys
import tempfile
import time
from pathlib import Path

TRAINDIFF = Path(sys.executable).with_name("traindiff")
LOG_BYTES = 10**9
TENSORS, ROWS, COLUMNS = 15, 16384, 4096  # 4.03 GB in float32

LINES = {
    "torchtitan": "[rank0]:[titan] 2025-01-01 10:00:00,123 - root - INFO - \x1b[31mstep: %2d  \x1b[32mloss: %8.5f  "
    "\x1b[38;2;180;60;0mgrad_norm:  1.2345  \x1b[38;2;54;234;195mmemory:  1.23GiB(1.55%%)  \x1b[34mtps: 12,345  "
    "\x1b[36mtflops: 1.23  \x1b[35mmfu: 0.40%%\x1b[39m\n",
    "Megatron": " [2025-01-01 10:00:00] iteration %8d/ 9000000 | consumed samples:     12345678 | elapsed time per "
    "iteration (ms): 123.0 | learning rate: 1.000000E-04 | global batch size:     8 | lm loss: %.6E | loss scale: 1.0 "
    "| grad norm: 1.234 | number of skipped iterations:   0 | number of nan iterations:   0 |\n",
    "step and loss alone": "step %d loss %.4f\n",
    "CSV": "1735725600.123456,%d,%.15f\n",
    "JSON Lines": '{"step": %d, "loss": %.15f, "lr": 0.0001, "grad_norm": 1.2345678, "tokens": 4096}\n',
}


def measured(*command: object) -> tuple[float, float, bytes]:
    """Seconds, the most memory in MB, and what it printed."""
    start = time.perf_counter()
    process = subprocess.Popen(list(map(str, command)), stdout=subprocess.PIPE)
    printed = process.stdout.read()
    usage = os.wait4(process.pid, 0)[2]
    return time.perf_counter() - start, usage.ru_maxrss * 1024 / 1e6, printed


def logs(folder: Path) -> None:
    path = folder / "log"
    noise = [random.gauss(0, 0.02) for _ in range(10_007)]
    print(f"{'check of a 1 GB log':24}{'steps':>12}{'MB/s':>7}{'times wc -w':>13}{'MB':>7}")
    for name, line in LINES.items():
        steps = 0
        with path.open("w") as file:
            file.write("Wall time,Step,Value\n" if name == "CSV" else "")
            while file.tell() < LOG_BYTES:
                level = 2 + 3 * math.exp(-steps / 1e7)
                file.write("".join([line % (steps + i, level + each) for i, each in enumerate(noise)]))
                steps += len(noise)
        counting = measured("env", "LC_ALL=C", "wc", "-w", path)[0]
        seconds, memory, printed = measured(TRAINDIFF, "check", "--json", path)
        assert json.loads(printed)["coverage"]["compared"] == steps
        print(f"{name:24}{steps:12,}{path.stat().st_size / seconds / 1e6:7.0f}{seconds / counting:13.2f}{memory:7.0f}")
    path.unlink()


WRITER = """
import sys, torch
from safetensors.torch import save_file
folder, count, rows, columns = sys.argv[1], *map(int, sys.argv[2:])
block = torch.randn(rows, columns)
state = {f"layers.{i}.weight": block.roll(i, 0) for i in range(count)}
save_file(state, folder + "/a")
for i, name in enumerate(state):
    state[name] = state[name].mul_(1 + 2**-23).t().contiguous() if i % 2 else state[name].mul_(1 + 2**-23)
torch.save(state, folder + "/b")
"""


def checkpoints(folder: Path) -> None:
    subprocess.run([sys.executable, "-c", WRITER, folder, *map(str, (TENSORS, ROWS, COLUMNS))], check=True)
    os.sync()
    copying = measured("sh", "-c", 'cat "$0" "$1" > /dev/null', folder / "a", folder / "b")[0]
    seconds, memory, printed = measured(TRAINDIFF, "diff", "--json", folder / "a", folder / "b")
    assert json.loads(printed)["coverage"]["compared"] == TENSORS
    print("diff of 4 GB of safetensors with 4 GB of PyTorch's, all values other and half the tensors transposed:")
    print(f"  {memory:.0f} MB, {seconds:.1f} s, {seconds / copying:.1f} times cat")


if __name__ == "__main__":
    for part in sys.argv[1:] or ("logs", "checkpoints"):
        with tempfile.TemporaryDirectory() as scratch:
            {"logs": logs, "checkpoints": checkpoints}[part](Path(scratch))
