"""Runs `check`, and the scripts of this folder under `record`."""

import contextlib
import json
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

from runs import TRAINDIFF, command

HERE = Path(__file__).resolve().parent
STATUS = {"healthy": 0, "unhealthy": 1, "error": 2, "inconclusive": 3}


def check(run, *options):
    result = command("check", "--json", run, *options)
    report = json.loads(result.stdout)
    assert result.returncode == STATUS[report["verdict"]]
    return report


def finding_of(run, *options):
    """The only one."""
    report = check(run, *options)
    assert len(report["findings"]) == 1, report
    assert report["findings"][0]["fix"]
    return report["findings"][0]


def healthy(run, *options):
    """Gives the notes by their causes."""
    report = check(run, *options)
    assert report["verdict"] == "healthy", report
    return {note["cause"]: note for note in report["notes"]}


def words(folder, script, arguments, flags=""):
    return [TRAINDIFF, "record", "-o", folder, *flags.split(), "--", sys.executable, HERE / script, *arguments.split()]


def record(folder, script, arguments="", flags="", **variables):
    environment = os.environ | {"OMP_NUM_THREADS": "1"} | variables
    subprocess.run(words(folder, script, arguments, flags), capture_output=True, env=environment, timeout=300)
    return folder


@contextlib.contextmanager
def running(folder, script, arguments, **variables):
    """At the end, every process of it gets `kill -9`."""
    environment = os.environ | {"OMP_NUM_THREADS": "1"} | variables
    process = subprocess.Popen(
        words(folder, script, arguments), env=environment, start_new_session=True, stderr=subprocess.DEVNULL
    )
    try:
        yield process
    finally:
        for how in (signal.SIGSTOP, signal.SIGKILL):  # stopped first, so that no rank sees another die
            for member in _members(process.pid):
                with contextlib.suppress(ProcessLookupError):
                    os.kill(member, how)
        process.wait()
        wait_for(lambda: not list(_members(process.pid)))


def _members(session):
    for path in Path("/proc").glob("[0-9]*/stat"):
        with contextlib.suppress(OSError):
            state, _, _, own_session, *rest = path.read_text().rpartition(")")[2].split()
            if int(own_session) == session and (state != "Z" or int(rest[13]) > 1):  # its threads may outlast it
                yield int(path.parent.name)


def wait_for(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.2)
    return result
