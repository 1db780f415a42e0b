"""LayerNorm's epsilon is left at 1e-7."""

from port_inputs import start, tokens

EXPECT = [{"cause": "model.forward", "step": 0, "where": "layers.0.norm1"}]

ported, seed = start()
if ported:
    import mindspore_ports as ports
    from mindspore import nn

    ports.train(ports.transformer(seed, norm=nn.LayerNorm), tokens(seed))
else:
    import originals

    originals.train(originals.transformer(seed), tokens(seed))
