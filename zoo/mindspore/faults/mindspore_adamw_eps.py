"""AdamW is given AdamWeightDecay's epsilon."""

from port_inputs import features, start

EXPECT = [{"cause": "optim.eps", "step": 0, "where": "*"}]

ported, seed = start()
if ported:
    import mindspore_ports as ports
    from mindspore.experimental import optim

    model = ports.mlp(seed)
    ports.train(model, features(seed), optim.AdamW(model.trainable_params(), lr=1e-3, eps=1e-6))
else:
    import originals

    originals.train(originals.mlp(seed), features(seed), "AdamW", lr=1e-3)
