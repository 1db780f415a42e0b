"""Adam adds its epsilon before the bias correction, so that it counts 32 times as much at first."""

from port_inputs import start, tokens

EXPECT = [{"cause": ["optim.eps", "optim.rule"], "step": 0, "where": "*"}]

ported, seed = start()
if ported:
    import mindspore_ports as ports
    from mindspore import nn

    model = ports.transformer(seed)
    ports.train(model, tokens(seed), nn.Adam(model.trainable_params(), 1e-3))
else:
    import originals

    originals.train(originals.transformer(seed), tokens(seed), "Adam", lr=1e-3)
