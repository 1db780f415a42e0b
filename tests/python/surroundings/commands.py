"""Runs `train.py` in a new Python, since what is tested happens as a process starts."""

import json
import os
import shlex
import subprocess
import sys
from pathlib import Path

from runs import TRAINDIFF

HERE = Path(__file__).resolve().parent


def train(*statements):
    return [sys.executable, str(HERE / "train.py"), *statements]


def shell(*statements, **variables):
    return shlex.join(["env", *(f"{name}={value}" for name, value in variables.items()), *train(*statements)])


def traindiff(*arguments, **variables):
    variables = {name: str(value) for name, value in variables.items()}
    return subprocess.run([TRAINDIFF, *map(str, arguments)], capture_output=True, text=True, env=os.environ | variables)


def json_of(*arguments, status=0, **variables):
    result = traindiff(arguments[0], "--json", *arguments[1:], **variables)
    assert result.returncode == status, result.stdout + result.stderr
    return json.loads(result.stdout)


def record(folder, *statements, **variables):
    result = traindiff("record", "--strict", "-o", folder, "--", *train(*statements), **variables)
    assert result.returncode == 0, result.stderr
    return folder
