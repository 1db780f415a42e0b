"""`record --pin`, and the reasons for other starting weights that it cures."""

import json
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from safetensors.torch import load_file
from torch import nn

import traindiff as package
from ports.interpreters import python_with
from runs import Net, recorded
from surroundings.commands import HERE, json_of, traindiff
from test_rng import rng

SEED_PINS = ("python", "numpy", "framework", "workers")


def draws(folder, *flags):
    result = traindiff(
        "record", "--strict", "--force", "-o", folder, *flags, "--", sys.executable, HERE / "unseeded.py"
    )
    assert result.returncode == 0, result.stderr
    return json.loads(result.stdout)


def repeated(a, b):
    return {name for name in a if a[name] == b[name]}


@pytest.mark.long
def test_every_generator_is_seeded_and_the_scripts_own_seed_still_counts(tmp_path):
    a, b, other = draws(tmp_path, "--pin"), draws(tmp_path, "--pin"), draws(tmp_path, "--pin", "--seed", 1)
    assert a.keys() - repeated(a, b) == {"file name"}
    assert repeated(a, other) == {"own seed", "modes"}
    assert all(
        len(set(a[name])) == 2 for name in ("python instances", "numpy instances", "workers", "workers of a pool")
    )
    assert a["framework"] == torch.rand(1, generator=torch.Generator().manual_seed(0)).item()
    assert a["modes"] == [True, False]


@pytest.mark.parametrize("pin", SEED_PINS)
@pytest.mark.long
def test_a_pin_alone_seeds_only_its_own(pin, tmp_path):
    a, b = (draws(tmp_path, "--pin", pin) for _ in range(2))
    # A loader draws its workers' seed from the framework's generator.
    follows = {"workers"} if pin == "framework" else set()
    assert repeated(a, b) == {"own seed", "modes", *follows, *(name for name in a if name.startswith(pin))}
    assert a["modes"] == [False, True]


@pytest.mark.parametrize(
    ("flags", "says"), [("--pin seeds,", "is no pin"), ("--seed 1", "Add --pin"), ("--pin --seed x", "--seed")]
)
def test_bad_pins_are_refused(flags, says, tmp_path):
    result = traindiff("record", "-o", tmp_path, *flags.split(), "--", "true")
    assert (result.returncode, says in result.stderr) == (2, True)


@pytest.mark.parametrize("framework", ["torch", "paddle", "mindspore"])
def test_the_portable_stream_gives_every_framework_the_same_weights(framework, tmp_path):
    with python_with(framework) as python:
        python.record(tmp_path, "--pin portable-init --seed 9 --keep weights --steps 1", python.program, "--seed", 3)
    weights = load_file(tmp_path / "kept/rank0-step0-weights-0.safetensors")
    assert len(weights) == 7
    for name, weight in weights.items():
        if weight.dim() == 1:
            assert weight.unique().tolist() == [1 if name == "norm.weight" else 0], name
            continue
        (units,) = rng("portable", 9, "float64", f"uniform:{weight.numel()}", "--parameter", name)["draws"]
        bound = 1 / weight.shape[1] ** 0.5
        assert torch.equal(weight.flatten(), (-bound + 2 * bound * torch.tensor(units, dtype=torch.float64)).float()), (
            name
        )


def sharded(folder, ranks, *flags, script=()):
    def rank(number):
        variables = (
            {"RANK": number, "WORLD_SIZE": ranks, "TRAINDIFF_TEST_STORE": f"file://{folder}.store"} if ranks > 1 else {}
        )
        command = (sys.executable, HERE / "sharded.py", *script)
        return traindiff(
            "record", "--strict", "-o", folder, *flags, "--", *command, GLOO_SOCKET_IFNAME="lo", **variables
        )

    with ThreadPoolExecutor(ranks) as pool:
        for result in pool.map(rank, range(ranks)):
            assert result.returncode == 0, result.stderr
    return folder


@pytest.mark.parametrize(("pin", "ranks"), [("portable-init", 2), ("portable-init", 4), ("cpu-init", 2)])
@pytest.mark.long
def test_shards_start_with_the_bits_of_one_process(pin, ranks, tmp_path):
    a, b = sharded(tmp_path / "a", 1, "--pin", pin), sharded(tmp_path / "b", ranks, "--pin", pin)
    assert json_of("diff", a, b)["coverage"]["compared"] > 12
    exact = json.loads(traindiff("diff", "--exact", "--json", a, b).stdout)
    assert all(finding["phase"] != "setup" for finding in exact["findings"])


@pytest.mark.long
def test_ranks_that_initialise_their_own_shards_are_named(tmp_path):
    report = json_of("diff", sharded(tmp_path / "a", 1), sharded(tmp_path / "b", 2, script=["apart"]), status=1)
    assert (report["findings"][0]["cause"], report["findings"][0]["evidence"]["reason"]) == ("init.weights", "sharding")


def initialised(initialiser, before=None):
    def build():
        model = Net()
        if before:
            before()
        initialiser(model.first.weight)
        return model

    return build


def as_on_a_gpu(weight):
    (_, values) = rng("torch-cuda", 0, "float32", "uniform:7", f"kaiming_uniform:{weight.shape[0]}x{weight.shape[1]}")[
        "draws"
    ]
    weight.data = torch.tensor(values).view_as(weight)


def from_a_generator_of_its_own(weight):
    nn.init.kaiming_uniform_(weight, generator=torch.Generator().manual_seed(99))


KAIMING = initialised(nn.init.kaiming_uniform_)
NORMAL = initialised(nn.init.kaiming_normal_)
STARTS = {
    "seed": (KAIMING, KAIMING, 1, "a's seed is 0 and b's is 1"),
    "extra_draw": (
        KAIMING,
        initialised(nn.init.kaiming_uniform_, lambda: torch.rand(37)),
        0,
        "b had made an extra draw before it: 37 numbers more",
    ),
    "extra_draw normal": (
        initialised(nn.init.kaiming_normal_, lambda: torch.rand(5000)),
        NORMAL,
        0,
        "a had made an extra draw before it: 5000 numbers",
    ),
    "generator": (KAIMING, initialised(as_on_a_gpu), 0, "a drew them from the CPU's generator and b from the GPU's"),
    "distribution": (KAIMING, NORMAL, 0, "normal with a deviation of 0.3"),
    "scale": (KAIMING, initialised(nn.init.xavier_uniform_), 0, "a's times 0.577"),
    "unknown": (KAIMING, initialised(from_a_generator_of_its_own), 0, "b's were not found there"),
}


@pytest.mark.parametrize("case", STARTS)
def test_other_starting_weights_have_their_reason(case, tmp_path):
    a, b, seed, says = STARTS[case]
    (finding,) = package.diff(recorded(tmp_path / "a", a), recorded(tmp_path / "b", b, seed=seed)).findings
    assert (finding["cause"], finding["where"], finding["evidence"]["reason"]) == (
        "init.weights",
        "first.weight",
        case.split()[0],
    )
    assert says in finding["summary"]
