"""WarmUpLR starts at zero, a step behind the original."""

from port_inputs import features, start

EXPECT = [{"cause": "optim.lr", "step": 0, "where": "*"}]

ported, seed = start()
if ported:
    import mindspore_ports as ports
    from mindspore import nn

    model = ports.mlp(seed)
    ports.train(model, features(seed), ports.sgd(model, nn.WarmUpLR(0.01, 5)))
else:
    import originals

    originals.train(originals.mlp(seed), features(seed), schedule=lambda step: min(1, (step + 1) / 5))
