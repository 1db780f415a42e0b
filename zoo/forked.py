"""Runs many small training scripts for the price of one `import torch`.

`run_all` starts a fresh interpreter, which imports the frameworks and then forks for each run. The caller itself is
never forked: it may already have started thread pools, which don't survive a fork.
"""

import contextlib
import gc
import importlib
import multiprocessing
import multiprocessing.connection
import os
import pickle
import runpy
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

ONE_THREAD = {"OMP_NUM_THREADS": "1", "MKL_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}
TORCH = ("torch", "torch._dynamo")  # The first optimizer imports dynamo, which takes as long as torch itself.
TRANSFORMERS = ("transformers.models.llama.modeling_llama", "transformers.models.gpt2.modeling_gpt2")


@dataclass(frozen=True)
class Run:
    script: Path
    arguments: tuple[str, ...]
    output: Path  # Standard output and error go to OUTPUT.out and OUTPUT.err.
    recording: Path | None = None

    @property
    def stdout(self) -> str:
        return Path(f"{self.output}.out").read_text()

    @property
    def stderr(self) -> str:
        return Path(f"{self.output}.err").read_text()


def run_all(runs: list[Run], preload: tuple[str, ...] = TORCH, jobs: int = 1) -> list[int]:
    """Returns each run's exit status. Scripts can import from their own folder and from this one."""
    if not runs:
        return []
    server = subprocess.run(
        [sys.executable, "-c", "import forked; forked.serve()"],
        input=pickle.dumps((runs, preload, jobs)),
        stdout=subprocess.PIPE,
        env=os.environ | ONE_THREAD | {"PYTHONPATH": search_path()},
        check=True,
    )
    return [int(status) for status in server.stdout.splitlines()[-1].split()]


def search_path() -> str:
    return os.pathsep.join(filter(None, [str(Path(__file__).resolve().parent), os.environ.get("PYTHONPATH")]))


def serve() -> None:
    runs, preload, jobs = pickle.load(sys.stdin.buffer)
    for module in preload:
        importlib.import_module(module)
    gc.freeze()  # Or each child's first full collection copies every page of the parent.
    processes = [multiprocessing.get_context("fork").Process(target=execute, args=(run,)) for run in runs]
    statuses = {}
    running = {}
    waiting = list(enumerate(processes))
    while waiting or running:
        while waiting and len(running) < jobs:
            index, process = waiting.pop(0)
            process.start()
            running[process.sentinel] = index
        for sentinel in multiprocessing.connection.wait(running):
            index = running.pop(sentinel)
            processes[index].join()
            statuses[index] = processes[index].exitcode
            processes[index].close()
    print(*(statuses[index] for index in range(len(runs))))


def execute(run: Run) -> None:
    run.output.parent.mkdir(parents=True, exist_ok=True)
    for stream, suffix in ((sys.stdout, "out"), (sys.stderr, "err")):
        with open(f"{run.output}.{suffix}", "w") as file:
            os.dup2(file.fileno(), stream.fileno())
    sys.argv = [str(run.script), *run.arguments]
    sys.path[0] = str(run.script.parent)
    with contextlib.ExitStack() as stack:
        if run.recording:
            stack.enter_context(importlib.import_module("traindiff").record(run.recording, force=True))
        runpy.run_path(str(run.script), run_name="__main__")
