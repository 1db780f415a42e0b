"""Runs the pipeline-fsdp demo as a case."""

import importlib
import sys
from pathlib import Path

from job import finish, start


def run_demo(flags, **constants):
    sys.path.append(str(Path(__file__).resolve().parents[1] / "python" / "demos"))
    demo = importlib.import_module("pipeline-fsdp")
    vars(demo).update(constants)
    parallel, seed = start()
    options = demo.parse(["new" if parallel else "ref", f"--seed={seed}", "--steps=2", *flags.split()])
    finish(*(demo.train_parallel if parallel else demo.train_single)(options))
