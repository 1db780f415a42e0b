"""`traindiff rng`: its streams against PyTorch's, against a real GPU's, and against their own specification."""

import json
import math
import subprocess

import numpy
import pytest
import torch

from runs import TRAINDIFF, command

DTYPES = ["float32", "float64", "float16", "bfloat16"]


def rng(generator, seed, dtype, *arguments):
    result = command("rng", "--generator", generator, f"--seed={seed}", "--dtype", dtype, "--json", *arguments)
    assert result.returncode == 0, result.stderr
    return json.loads(result.stdout)


def drawn_by_pytorch(seed, dtype, draws, device="cpu"):
    torch.manual_seed(seed)
    for draw in draws:
        kind, shape = draw.split(":")
        tensor = torch.empty([int(size) for size in shape.split("x")], dtype=getattr(torch, dtype), device=device)
        yield getattr(torch.nn.init, f"{kind}_")(tensor).flatten().double().cpu()


def test_torch_cuda_gives_what_a_real_gpu_printed():
    printed = [
        "0.12268066 1.3671875 -0.10882568 0.5371094",
        "0.98779297 0.12890625 0.5620117 0.52197266",
        "-0.5185547 1.2265625 0.6254883 -0.9116211",
        "0.5625 -0.9321289 -1.0996094 -0.640625",
    ]
    draws = rng("torch-cuda", 42, "float16", "xavier_normal:1x4", "uniform:1x4", "normal:1x4", "kaiming_uniform:1x4")
    assert draws == {"draws": [numpy.array(line.split(), "float16").tolist() for line in printed]}


@pytest.mark.parametrize("seed", [0, 42, 2**40 + 5, -1])
@pytest.mark.parametrize("dtype", DTYPES)
def test_torch_cpu_gives_pytorchs_values(dtype, seed):
    # Sizes under, at and off a group of 16, and odd ones that leave a normal value waiting for the next small draw.
    draws = ["normal:3", "uniform:7", "normal:16", "normal:1x5", "xavier_normal:37x3", "kaiming_uniform:9x4x3x3"]
    draws += ["normal:15", "xavier_uniform:5x6", "kaiming_normal:100x50", "uniform:5000", "normal:17", "normal:1"]
    ours = rng("torch-cpu", seed, dtype, *draws)["draws"]
    same_sines = torch.backends.cpu.get_cpu_capability() == "AVX2" and dtype != "float64"
    for draw, values, expected in zip(draws, ours, drawn_by_pytorch(seed, dtype, draws), strict=True):
        ulps = 0 if same_sines or "uniform" in draw else 8 * torch.finfo(getattr(torch, dtype)).eps
        torch.testing.assert_close(torch.tensor(values, dtype=torch.float64), expected, rtol=ulps, atol=ulps, msg=draw)


def test_two_gpus_agree_up_to_the_element_that_is_named():
    draws = ("normal:100", "uniform:230000", "uniform:9")
    both = rng("torch-cuda", 1, "float32", *draws, "--gpu", "NVIDIA A100-SXM4-80GB", "--gpu", "NVIDIA H100 80GB HBM3")
    assert both["first_difference"] == {"draw": 1, "element": 108 * 2048}
    a, b = both["draws"], rng("torch-cuda", 1, "float32", *draws, "--gpu", "H100-SXM")["draws"]
    assert (a[0], a[2]) == (b[0], b[2])
    assert numpy.flatnonzero(numpy.array(a[1]) != b[1])[0] == 108 * 2048
    assert rng("torch-cuda", 1, "float32", "normal:221184", "--gpu", "A100,H200")["first_difference"] is None


def test_after_a_very_large_draw_two_gpus_differ_in_every_later_one():
    def lines(gpus):
        arguments = ("--generator", "torch-cuda", "--seed", 0, "uniform:1000x1000", "uniform:2", "--gpu", gpus)
        return command("rng", *arguments).stdout.splitlines()

    assert lines("A100")[1] != lines("H200")[1]
    assert "later draws differ too" in " ".join(lines("A100,H200"))


def test_portable_draws_follow_each_other_and_are_keyed_by_seed_and_parameter():
    (whole,) = rng("portable", 3, "float32", "normal:4x5")["draws"]
    assert rng("portable", 3, "float32", "normal:7", "normal:13")["draws"] == [whole[:7], whole[7:]]
    a, b, again = rng("portable", 3, "float32", *["normal:20"] * 3, *(f"--parameter={name}" for name in "aba"))["draws"]
    assert a == again
    assert len({*a, *b, *whole, *rng("portable", 4, "float32", "normal:20")["draws"][0]}) == 80


@pytest.mark.parametrize("kind", ["uniform", "normal"])
def test_the_portable_stream_has_its_distribution(kind):
    count = 200_000
    x, other = torch.tensor(
        rng("portable", 0, "float64", *[f"{kind}:{count}"] * 2, "--parameter=a.weight", "--parameter=b.weight")[
            "draws"
        ],
        dtype=torch.float64,
    )
    mean, variance, kurtosis = (0.5, 1 / 12, 1.8) if kind == "uniform" else (0, 1, 3)
    z, other_z = ((each - mean) / math.sqrt(variance) for each in (x, other))
    error = 4 / math.sqrt(count)
    assert abs(z.mean()) < error
    assert abs(z.square().mean() - 1) < error * math.sqrt(kurtosis - 1)
    assert abs(z.pow(4).mean() - kurtosis) < error * 10
    for partner in (other_z, *(z.roll(lag) for lag in (1, 2, 3, 4, 256))):
        assert abs((z * partner).mean()) < error

    # Kolmogorov and Smirnov's test at 0.1%, and a chi-squared test of neighbouring pairs at four deviations.
    unit = x if kind == "uniform" else torch.special.ndtr(x)
    assert (unit.sort().values - torch.arange(count) / count).abs().max() < 1.95 / math.sqrt(count)
    cells = torch.bincount(((unit[::2] * 16).long() * 16 + (unit[1::2] * 16).long()), minlength=256).double()
    assert abs(((cells - cells.mean()).square() / cells.mean()).sum() - 255) < 4 * math.sqrt(2 * 255)


@pytest.mark.parametrize(
    ("arguments", "says"),
    [
        ("--generator mersenne normal:4", "torch-cpu, torch-cuda, portable"),
        ("--generator portable gauss:4", "uniform, normal, xavier_uniform"),
        ("--generator portable --dtype int8 normal:4", "float64, float32, bfloat16, float16"),
        ("--generator torch-cuda --gpu H100 normal:4", "H100-PCIe, H100-SXM"),
        ("--generator torch-cuda --gpu RTX-3090-Ti normal:4", "RTX3090, RTX4090"),
        ("--generator torch-cuda --gpu T4,L4,A10 normal:4", "one model, or two"),
        ("--generator torch-cuda normal:1000x1000", "Add --gpu"),
        ("--generator torch-cpu --gpu A100 normal:4", "goes with"),
        ("--generator portable --parameter a normal:4 normal:4", "once for each draw"),
        ("--generator torch-cpu xavier_normal:4", "at least two sizes"),
        ("--generator torch-cpu normal", "KIND:SHAPE"),
        ("--generator torch-cpu", "DRAW"),
        *((f"--generator torch-cpu normal:{shape}", "has no shape") for shape in ("", "4x", "0x4", "-1", "1.5", "2,3")),
        *(
            (f"--generator torch-cpu normal:4 {draws}", "too large")
            for draws in (
                "normal:100000x100000",
                "normal:4294967296x4294967296",
                f"normal:{10**30}",
                "normal:8192x8192",
            )
        ),
    ],
)
def test_bad_input_is_refused_before_any_memory_is_taken(arguments, says):
    limited = ["sh", "-c", 'ulimit -v 200000; exec "$@"', "sh", TRAINDIFF]
    result = subprocess.run([*limited, "rng", "--seed", "0", *arguments.split()], capture_output=True, text=True)
    assert (result.returncode, result.stdout) == (2, "")
    assert says in result.stderr


@pytest.mark.parametrize("seed", ["x", "1.5", str(2**64)])
def test_a_seed_has_at_most_64_bits(seed):
    assert "--seed" in command("rng", "--generator", "portable", "--seed", seed, "normal:1").stderr
