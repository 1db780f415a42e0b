"""A `python train.py` that starts at once, for tests that run it many times under the real commands.

The command hands its arguments, environment and output to a server that has imported a framework and forks for each.
"""

import contextlib
import gc
import importlib
import json
import os
import runpy
import signal
import socket
import subprocess
import sys
import tempfile
import traceback
from collections.abc import Iterator, Sequence
from pathlib import Path

TRAIN = Path(__file__).with_name("train.py")


@contextlib.contextmanager
def command(
    script: Path | None = TRAIN, framework: str = "torch", python: str = sys.executable, path: Sequence[Path] = ()
) -> Iterator[list[str]]:
    """Gives the words that stand for `python SCRIPT`, or with no script for `python`. They can import from `path`."""
    with tempfile.TemporaryDirectory() as folder:
        address = f"{folder}/socket"
        environment = os.environ | {"OMP_NUM_THREADS": "1"}
        with subprocess.Popen(
            [python, __file__, "serve", address, script or "", framework, *path],
            stdout=subprocess.PIPE,
            env=environment,
        ) as server:
            try:
                assert server.stdout.readline(), "the server did not start"
                yield [sys.executable, "-S", __file__, "run", address]
            finally:
                server.kill()


def run(address: str, *arguments: str) -> int:
    with socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as connection:
        connection.connect(address)
        variables = {name: value for name, value in os.environ.items() if name.startswith(("TRAINDIFF_", "SLURM_"))}
        socket.send_fds(connection, [json.dumps([arguments, variables]).encode()], [1, 2])
        return int(connection.recv(16))


def serve(address: str, script: str, framework: str, *path: str) -> None:
    sys.path += path
    importlib.import_module("torch._dynamo" if framework == "torch" else framework)  # An optimizer imports dynamo.
    importlib.import_module(f"traindiff._adapters.{framework}.hooks")
    gc.freeze()  # Or each child's first full collection copies every page of the server.
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    with socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as listener:
        listener.bind(address)
        listener.listen()
        print("ready", flush=True)
        while True:
            with listener.accept()[0] as connection:
                if os.fork() == 0:
                    signal.signal(signal.SIGCHLD, signal.SIG_DFL)  # A script may wait for children of its own.
                    try:
                        connection.send(b"%d" % train(connection, script, framework))
                    finally:
                        os._exit(0)


def train(connection: socket.socket, script: str, framework: str) -> int:
    from traindiff import _startup

    request, (output, errors), *_ = socket.recv_fds(connection, 1 << 16, 2)
    os.dup2(output, 1)
    os.dup2(errors, 2)
    sys.argv[1:], variables = json.loads(request)
    os.environ.update(variables)
    if not script:
        script = sys.argv.pop(1)
        sys.path[0] = os.path.dirname(script)
    try:
        if "TRAINDIFF_RECORD" in variables:
            _startup.attach(framework)
        runpy.run_path(script, run_name="__main__")
    except SystemExit as stop:
        return stop.code
    except Exception:
        traceback.print_exc()
        return 1
    finally:
        _startup._close()
        sys.stdout.flush()
    return 0


if __name__ == "__main__":
    sys.exit({"run": run, "serve": serve}[sys.argv[1]](*sys.argv[2:]))
