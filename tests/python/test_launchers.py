"""Which processes form a job, under real launchers, as `traindiff show` tells it."""

import os
import re
import shlex
import shutil
import socket
import subprocess
import sys
import time
from pathlib import Path

import pytest

from runs import command as run_command
from steered import warm

pytestmark = pytest.mark.xdist_group("launchers")

TRAINDIFF = Path(sys.executable).with_name("traindiff")
SCRIPT = Path(__file__).parent / "steered" / "ranks.py"
TORCHRUN = [sys.executable, "-m", "torch.distributed.run", "--local-addr=127.0.0.1"]
KEEP = "--keep weights,batches"


@pytest.fixture(scope="module")
def train():
    with warm.command(SCRIPT) as words:
        yield lambda arguments: [*words, *arguments.split()]


@pytest.fixture(scope="module")
def forked(train):
    return lambda arguments: train(f"{arguments} --start fork")


def start(folder, command, flags="", **variables):
    words = [TRAINDIFF, "record", "-o", folder, *flags.split(), "--", *command]
    environment = os.environ | {"OMP_NUM_THREADS": "1"} | {name: str(value) for name, value in variables.items()}
    return subprocess.Popen(words, stderr=subprocess.PIPE, text=True, env=environment)


def finish(process, status=0):
    try:
        errors = process.communicate(timeout=180)[1]
    finally:
        process.terminate()
    assert process.returncode == status, errors
    return errors


def record(*arguments, status=0, **variables):
    return finish(start(*arguments, **variables), status)


def show(*words, status=0):
    done = subprocess.run([TRAINDIFF, "show", *words], capture_output=True, text=True)
    assert done.returncode == status, done.stderr
    return done.stdout + done.stderr


def losses(folder):
    return [line.split()[1] for line in show(folder).partition("gradient norm\n")[2].splitlines()]


def assert_one_whole_job(folder, steps=4):
    output = show(folder)
    assert re.findall(r"^(?:a job of|rank) .*", output, re.MULTILINE) == ["a job of 2 ranks"], output
    assert f" {steps} steps, " in output
    assert "ranks 0-1: finished\n" in output
    return output


@pytest.mark.long
def test_two_torchrun_nodes_record_into_one_folder(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    torchrun = [*TORCHRUN, "--nnodes=2", "--master-addr=127.0.0.1", f"--master-port={port}"]
    nodes = [start(tmp_path, [*torchrun, f"--node-rank={node}", SCRIPT, "plain", "init", "destroy"]) for node in (0, 1)]
    for node in nodes:
        finish(node)
    assert_one_whole_job(tmp_path)
    assert "--force" in record(tmp_path, ["true"], status=2)
    assert re.search("missing +rank 0\n", show(*tmp_path.glob("rank1-*.traindiff")))


@pytest.mark.long
def test_a_torchrun_restart_goes_on_from_its_checkpoint(tmp_path, train):
    torchrun = [*TORCHRUN, "--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0", "--nproc-per-node=2"]
    script = [SCRIPT, "init", "plain", "destroy", "--crash", tmp_path / "checkpoint"]
    record(tmp_path / "run", [*torchrun, "--max-restarts=1", *script], f"--strict {KEEP}")
    record(tmp_path / "whole", train("plain"))
    assert "Restart 1 resumed at step 2" in assert_one_whole_job(tmp_path / "run")
    assert losses(tmp_path / "run") == losses(tmp_path / "whole")
    assert "step 3 of rank 1" in show(tmp_path / "run", "--tensor", "0.weight", "--step", "3")
    assert "was restarted" in record(tmp_path / "fed", ["true"], f"--from {tmp_path}/run", status=2)


@pytest.mark.long
def test_spawned_ranks_are_known_before_their_group_is_made_and_after_it_is_gone(tmp_path):
    record(tmp_path, [sys.executable, SCRIPT, "plain", "init", "destroy", "plain", "--start", "spawn"])
    assert_one_whole_job(tmp_path, steps=8)


def test_ranks_of_two_runs_of_one_command_are_refused(tmp_path, forked):
    for rank in range(2):
        record(tmp_path / "run", forked("init destroy plain"), "--force")
        assert_one_whole_job(tmp_path / "run")
        (tmp_path / "mixed" / f"node{rank}").mkdir(parents=True)
        shutil.copy(*tmp_path.glob(f"run/rank{rank}-*.traindiff"), tmp_path / "mixed" / f"node{rank}")
    assert "different jobs" in show(tmp_path / "mixed", status=2)


def test_slurm_tasks_record_each_for_itself_and_one_alone_is_no_job(tmp_path, train):
    slurm = {"SLURM_JOB_ID": 7, "SLURM_NTASKS": 2}
    record(tmp_path, train("plain"), SLURM_PROCID=0, **slurm)
    assert "rank 0 of 1" in show(tmp_path)
    record(tmp_path, train("plain"), "--force", SLURM_PROCID=1, **slurm)
    assert_one_whole_job(tmp_path)
    assert "--force" in record(tmp_path, ["true"], status=2, SLURM_PROCID=1, **slurm)


def test_a_late_machine_leaves_a_live_job_alone(tmp_path, forked):
    trains_and_waits = ["sh", "-c", '"$@" && touch "$0" && exec sleep 180', tmp_path / "trained"]
    first = start(tmp_path, [*trains_and_waits, *forked("init plain destroy")])
    try:
        while first.poll() is None and not (tmp_path / "trained").exists():
            time.sleep(0.02)
        for flags in ("", "--force"):
            assert "another part of that job" in record(tmp_path, ["true"], flags)
    finally:
        first.terminate()
        first.communicate()
    assert_one_whole_job(tmp_path)


@pytest.mark.parametrize(
    "actions", ["block plain init destroy", "init block plain", "init block gan barrier block plain"]
)
def test_every_rank_may_enter_the_block(tmp_path, forked, actions):
    for flags in ("", "--force")[actions.count("block") - 1 :]:
        subprocess.run(forked(f"{actions} --block {tmp_path} {flags}"), check=True)
        assert_one_whole_job(tmp_path)
    refused = subprocess.run(forked(f"{actions} --block {tmp_path}"), capture_output=True, text=True)
    assert "already holds a recording" in refused.stderr


def test_show_compares_a_plain_model_with_the_pipeline_after_it_but_not_a_gans_models(tmp_path, train, forked):
    record(tmp_path / "both", forked("init plain pipeline destroy"))
    (command,) = re.findall(r"traindiff diff .*", assert_one_whole_job(tmp_path / "both", steps=8))
    assert shlex.split(command)[2:] == [f"{tmp_path}/both@0:4", f"{tmp_path}/both@4:8"]
    assert losses(f"{tmp_path}/both@4:8") == losses(f"{tmp_path}/both@0:4")
    record(tmp_path / "gan", train("gan"))
    assert "traindiff diff" not in show(tmp_path / "gan")


@pytest.mark.parametrize("layout", ["sharded", "pipeline"])
def test_each_rank_is_fed_from_the_same_rank_and_no_other(tmp_path, train, forked, layout):
    record(tmp_path / "a", forked(f"init {layout} destroy"), KEEP)
    record(tmp_path / "b", forked(f"init {layout} destroy --seed 1"), f"--from {tmp_path}/a")
    assert losses(tmp_path / "b") == losses(tmp_path / "a")
    for feed, problem in (("batches", "only from each rank to the same"), ("weights", "not all kept the same")):
        assert problem in record(tmp_path / feed, train("plain"), f"--from {tmp_path}/a --feed {feed}", status=2)


def test_one_process_feeds_only_its_weights_to_replicas_and_shards(tmp_path, train, forked):
    record(tmp_path / "a", train("plain"), KEEP)
    weights = f"--force --from {tmp_path}/a --feed weights"
    record(tmp_path / "b", forked("init plain destroy --seed 1"), weights)
    hashes = [re.findall("hash .*", show(tmp_path / run, "--tensor", "0.weight")) for run in "ab"]
    assert hashes[1].count(hashes[0][0]) >= 2
    record(tmp_path / "b", forked("init sharded destroy --seed 1"), weights)
    assert "init.weights" not in run_command("diff", tmp_path / "a", tmp_path / "b").stdout
    record(tmp_path / "b", forked("init sharded destroy --seed 1"), "--force")
    assert "init.weights" in run_command("diff", tmp_path / "a", tmp_path / "b").stdout
    assert "world size is 1" in record(tmp_path / "c", forked("init plain"), f"--from {tmp_path}/a", status=2)


def test_a_forked_rank_that_fails_has_not_finished(tmp_path, forked):
    record(tmp_path, forked("init plain no_such_action"), status=1)
    assert "ended by an exception (KeyError)" in show(tmp_path)


def test_a_pipelines_later_stage_stops_normally(tmp_path, forked):
    start(tmp_path, forked("init pipeline"), "--stop-after 2").communicate()
    assert "ranks 0-1: stopped by --stop-after" in show(tmp_path)
