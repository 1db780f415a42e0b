"""Runs the program on files. It imports no framework, so tests that use only this start at once."""

import json
import subprocess
import sys
from pathlib import Path

TRAINDIFF = Path(sys.executable).with_name("traindiff")
STATUS = {"identical": 0, "rounding": 0, "healthy": 0, "diverged": 1, "unhealthy": 1, "error": 2, "inconclusive": 3}


def report(*arguments, **options):
    result = subprocess.run([TRAINDIFF, *map(str, arguments), "--json"], capture_output=True, timeout=60, **options)
    fields = json.loads(result.stdout)
    assert result.returncode == STATUS[fields["verdict"]]
    return fields


def verdict(*arguments):
    return report(*arguments)["verdict"]


def first(*arguments):
    fields = report(*arguments)
    assert fields["findings"], fields
    return fields["findings"][0]


def notes(fields):
    return " ".join(f"{note['summary']} {note['fix']}" for note in fields["notes"])


def refusal(*arguments):
    fields = report(*arguments)
    assert fields["verdict"] == "error", fields
    assert "bug" not in notes(fields)
    return notes(fields)
