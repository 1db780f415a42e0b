"""Feeding one run's fused projection to another's split ones, and the other way round."""

import numpy as np
import pytest

from traindiff._kept import KeptRun, KeptWriter, Misfit, Spec
from traindiff._weight_pairing import WeightPairing


def layer(name, rows, width, random):
    return {f"{name}.weight": random.random((rows, width), "f"), f"{name}.bias": random.random(rows, "f")}


def attention(seed, order):
    """The same weights split and fused. The keys and values may have fewer heads than the queries."""
    random = np.random.default_rng(seed)
    width = int(random.integers(1, 5)) * 4
    rows = {"q": width, **dict.fromkeys("kv", width // int(random.choice([1, 2, 4])))}
    layers = {each: layer(f"attention.{each}_proj", rows[each], width, random) for each in order}
    out = layer("attention.out", width, width, random)
    split = {name: values for each in order for name, values in layers[each].items()} | out
    fused = {
        f"attention.in_proj_{key}": np.concatenate([split[f"attention.{each}_proj.{key}"] for each in "qkv"])
        for key in ("weight", "bias")
    }
    return split, fused | out


def fed(folder, kept, own, skip_biases=False):
    def specs(weights):
        return [Spec(name, "float32", values.shape) for name, values in weights.items()]

    KeptWriter(str(folder), 0).write(0, "weights", [(spec, kept[spec.name].tobytes) for spec in specs(kept)])
    pairing = WeightPairing(KeptRun(str(folder)).parts(0, 0, "weights"), skip_biases)
    pairs = pairing.pair(specs(own))
    pairing.check_all_taken()
    return {name: bytes(found.read()) for name, found in pairs.items()}


@pytest.mark.parametrize("order", ["qkv", "kvq"])
@pytest.mark.parametrize("seed", range(8))
def test_each_gets_its_own_rows(tmp_path, seed, order):
    split, fused = attention(seed, order)
    for folder, kept, own in (("a", split, fused), ("b", fused, split)):
        assert fed(tmp_path / folder, kept, own) == {name: values.tobytes() for name, values in own.items()}


def test_parts_that_do_not_add_up_are_refused(tmp_path):
    split, fused = attention(0, "qkv")
    fused["attention.in_proj_weight"] = fused["attention.in_proj_weight"][:-1]
    with pytest.raises(Misfit, match="is only here"):
        fed(tmp_path, fused, split)


def test_a_bias_that_one_run_lacks_is_skipped_only_on_request(tmp_path):
    kept = layer("conv", 4, 3, np.random.default_rng(0))
    own = {"conv.weight": kept["conv.weight"]}
    assert fed(tmp_path / "a", kept, own, skip_biases=True) == {"conv.weight": own["conv.weight"].tobytes()}
    with pytest.raises(Misfit, match=r"conv\.bias, float32 \[4\], is only there"):
        fed(tmp_path / "b", kept, own)
