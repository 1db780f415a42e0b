"""The port has three projections where the original has one."""

from port_inputs import start, tokens

ported, seed = start()
if ported:
    import mindspore_ports as ports
    from mindspore.experimental import optim

    model = ports.transformer(seed, ports.SplitAttention)
    ports.train(model, tokens(seed), optim.AdamW(model.trainable_params(), lr=1e-3))
else:
    import originals

    originals.train(originals.transformer(seed), tokens(seed), "AdamW", lr=1e-3)
