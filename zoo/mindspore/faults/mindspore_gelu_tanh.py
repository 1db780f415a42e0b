"""GELU is left at the tanh approximation."""

from port_inputs import start, tokens

EXPECT = [{"cause": "model.forward", "step": 0, "where": "layers.0.act"}]

ported, seed = start()
if ported:
    import mindspore_ports as ports
    from mindspore import nn

    ports.train(ports.transformer(seed, activation=nn.GELU), tokens(seed))
else:
    import originals

    originals.train(originals.transformer(seed), tokens(seed))
