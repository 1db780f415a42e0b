"""Runs `on_FRAMEWORK.py` as if its framework were a release from the far future."""

import importlib
import runpy
import sys
from pathlib import Path

from traindiff._adapters.framework import Framework

name = sys.argv.pop(1)
for value in vars(importlib.import_module(f"traindiff._adapters.{name}.framework")).values():
    if isinstance(value, type) and issubclass(value, Framework):
        value.version = "99.0.0"
runpy.run_path(str(Path(__file__).with_name(f"on_{name}.py")), run_name="__main__")
