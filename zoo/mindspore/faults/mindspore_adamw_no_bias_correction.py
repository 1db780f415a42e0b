"""AdamWeightDecay has the original's settings, but corrects no bias."""

from port_inputs import features, start

EXPECT = [{"cause": "optim.rule", "step": 0, "where": "*"}]

ported, seed = start()
if ported:
    import mindspore_ports as ports
    from mindspore import nn

    model = ports.mlp(seed)
    optimizer = nn.AdamWeightDecay(model.trainable_params(), 1e-3, eps=1e-8, weight_decay=0.01)
    ports.train(model, features(seed), optimizer)
else:
    import originals

    originals.train(originals.mlp(seed), features(seed), "AdamW", lr=1e-3)
