"""The optimizer steps its schedule on every batch. The original halves the rate every five."""

from port_inputs import features, start

EXPECT = [{"cause": "optim.lr", "step": 1, "where": "*"}]

ported, seed = start()
if ported:
    import mindspore_ports as ports
    from mindspore import nn

    model = ports.mlp(seed)
    ports.train(model, features(seed), ports.sgd(model, nn.ExponentialDecayLR(0.01, 0.5, 1)))
else:
    import originals

    originals.train(originals.mlp(seed), features(seed), schedule=lambda step: 0.5 ** (step // 5))
