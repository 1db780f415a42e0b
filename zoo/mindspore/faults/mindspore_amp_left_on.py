"""Level O2 runs the model in float16, and the original is float32."""

from port_inputs import features, start

EXPECT = [{"cause": "precision.dtype", "step": 0, "where": ["", "fc1"]}]

ported, seed = start()
if ported:
    import mindspore_ports as ports
    from mindspore import amp

    ports.train(amp.auto_mixed_precision(ports.mlp(seed), "O2"), features(seed))
else:
    import originals

    originals.train(originals.mlp(seed), features(seed))
