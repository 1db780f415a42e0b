"""What recording costs on W1 under torch.compile: in a detailed step, in a brief one, and while it compiles.

Two processes take turns, since only one that is never recorded has a graph without taps.
"""

from __future__ import annotations

import contextlib
import multiprocessing
import os
import statistics
import tempfile
import time
from collections.abc import Callable, Iterator
from multiprocessing.connection import Connection

# A default recording's. The first also sum each sequence.
FIRST, DETAILED, BRIEF = 4, 16, 60


def serve(connection: Connection, is_recorded: bool) -> None:
    import torch
    from w1 import llama

    import traindiff

    torch.set_num_threads(1)
    step = llama(compiled=True)[1]
    with contextlib.ExitStack() as stack:
        if is_recorded:
            folder = stack.enter_context(tempfile.TemporaryDirectory())
            stack.enter_context(traindiff.record(folder))
        while connection.recv():
            # One batch throughout: a row that looks padded by chance would have all later steps sum their sequences.
            torch.manual_seed(0)
            start = time.process_time()
            step()
            connection.send(time.process_time() - start)


@contextlib.contextmanager
def training(is_recorded: bool) -> Iterator[Callable[[], float]]:
    """Gives a function that runs a step and returns its seconds."""
    context = multiprocessing.get_context("spawn")
    ours, theirs = context.Pipe()
    process = context.Process(target=serve, args=(theirs, is_recorded))
    process.start()
    theirs.close()

    def step() -> float:
        ours.send(True)
        return float(ours.recv())

    yield step
    ours.send(False)
    process.join()


def main() -> None:
    # The kernels come from the cache and the graphs don't, which makes the recorder's share as large as it can be.
    os.environ.update(TORCHINDUCTOR_FX_GRAPH_CACHE="0", TORCHINDUCTOR_AUTOGRAD_CACHE="0")
    # Or each process's share of fresh pages would decide the ratio.
    os.environ.update(MALLOC_TRIM_THRESHOLD_=str(1 << 30), MALLOC_MMAP_THRESHOLD_=str(1 << 30))
    with training(False) as step:
        step()
    with training(False) as plain, training(True) as recorded:
        pairs = [(plain(), recorded()) for _ in range(FIRST + DETAILED + BRIEF)]
    print(f"\nW1, compiled: {min(each for each, _ in pairs) * 1e3:.0f} ms for an unrecorded step")
    print(f"the step that compiles: {pairs[0][0]:.1f} s unrecorded, {pairs[0][1]:.1f} s recorded")
    last = FIRST + DETAILED
    for name, own in (("summing", pairs[1:FIRST]), ("detailed", pairs[FIRST:last]), ("brief", pairs[last + 1 :])):
        low, middle, high = statistics.quantiles(second / first for first, second in own)
        print(f"a {name} step: {middle:.3f} times as long, with quartiles of {low:.2f} and {high:.2f}")


if __name__ == "__main__":
    main()
