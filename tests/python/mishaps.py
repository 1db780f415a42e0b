"""Trainings to which things happen. Each runs in a fork of this process, and this prints what came of it as JSON."""

import contextlib
import json
import os
import random
import shutil
import signal
import sys
import threading
import time
from pathlib import Path

import torch

import traindiff
from runs import Net, batches, train

ROOT = Path(sys.argv[2])
DATA = batches(30)
NOBODY = 65534
BUILDING = threading.Lock()


def forked(work):
    """Gives the process, and the file to which `work` may write."""
    reading, writing = os.pipe()
    if (process := os.fork()) == 0:
        try:
            work(writing)
            os._exit(0)
        except BaseException:
            sys.excepthook(*sys.exc_info())
            os._exit(1)
    os.close(writing)
    return process, os.fdopen(reading, "rb")


def weights_after(between=lambda step: None, seed=0):
    with BUILDING:
        torch.manual_seed(seed)
        model = Net()
    for step, batch in enumerate(DATA):
        train(model, [batch])
        between(step)
    return model.head.weight.tolist()


def kills():
    """Whether every step whose update had returned is there, and is the same as in a run that was left alone."""
    moments = random.Random(0)

    def work(pipe, folder="killed", steps=10**9):
        torch.manual_seed(0)
        model = Net()
        with traindiff.record(ROOT / folder, steps=":3", force=True):
            for _ in range(steps):
                train(model, DATA[:1])
                os.write(pipe, b".")

    with open(os.devnull, "wb") as nowhere:
        work(nowhere.fileno(), "whole", 500)
    for _ in range(200):
        process, pipe = forked(work)
        with pipe:
            finished = len(pipe.read(1))
            time.sleep(moments.uniform(0, 0.012))
            os.kill(process, signal.SIGKILL)
            os.waitpid(process, 0)
            steps = f"@:{min(finished + len(pipe.read()), 500)}"
        killed, whole = (
            traindiff.diff(f"{ROOT}/whole{steps}", f"{ROOT}/{name}{steps}") for name in ("killed", "whole")
        )
        yield (killed.verdict, killed.coverage) == ("identical", whole.coverage) or f"{steps}: {killed}"


def full_disk(folder):
    for link in Path("/proc/self/fd").iterdir():
        if link.resolve().parent == folder:
            os.dup2(os.open("/dev/full", os.O_WRONLY), int(link.name))


def read_only(folder):
    folder.chmod(0o555)
    if os.getuid() == 0:
        os.setuid(NOBODY)


def fork_and_train(_):
    os.waitpid(forked(lambda _: weights_after(seed=1))[0], 0)


ACCIDENTS = {"full disk": full_disk, "read-only": read_only, "deleted": shutil.rmtree, "fork": fork_and_train}


def accidents():
    expected = weights_after()

    def work(accident, step, folder, pipe):
        os.dup2(pipe, 2)
        with traindiff.record(folder):
            if step < 0:
                accident(folder)
            assert weights_after(lambda now: now == step and accident(folder)) == expected

    for name, accident in ACCIDENTS.items():
        for step in (-1, 5):
            folder = ROOT / f"{name}{step}"
            process, errors = forked(lambda pipe: work(accident, step, folder, pipe))  # noqa: B023
            yield name, step, errors.read().decode(), os.waitpid(process, 0)[1]


def threads():
    expected = [weights_after(seed=seed) for seed in range(3)]
    got = {}
    sys.setswitchinterval(1e-5)
    with traindiff.record(ROOT / "run"):
        workers = [threading.Thread(target=lambda s=seed: got.update({s: weights_after(seed=s)})) for seed in range(3)]
        for worker in workers:
            worker.start()
        for worker in workers:
            worker.join()
    yield from (got.get(seed) == expected[seed] for seed in range(3))
    report = traindiff.diff(ROOT / "warm", ROOT / "run")
    yield [report.verdict, report.findings]


def interrupts():
    """Ctrl-C at any moment, as in a notebook, and then the same training as ever."""
    expected, moments, model = weights_after(), random.Random(0), Net()
    signal.signal(signal.SIGALRM, signal.default_int_handler)
    with traindiff.record(ROOT / "run", steps=":"):
        for _ in range(300):
            with contextlib.suppress(KeyboardInterrupt):
                signal.setitimer(signal.ITIMER_REAL, moments.uniform(1e-4, 5e-3))
                train(model, DATA)
                signal.setitimer(signal.ITIMER_REAL, 0)
            torch.set_grad_enabled(True)  # PyTorch's own optimizer can be stopped with it off
        yield weights_after() == expected
    yield traindiff.diff(ROOT / "run", ROOT / "run").verdict


torch.set_num_threads(1)
with traindiff.record(ROOT / "warm"):  # so that no fork has anything to import
    weights_after()
print(json.dumps(list(globals()[sys.argv[1]]())))
