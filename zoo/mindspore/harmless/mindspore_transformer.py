"""A transformer, with the AdamW that has PyTorch's formula."""

from port_inputs import start, tokens

ported, seed = start()
if ported:
    import mindspore_ports as ports
    from mindspore.experimental import optim

    model = ports.transformer(seed)
    ports.train(model, tokens(seed), optim.AdamW(model.trainable_params(), lr=1e-3))
else:
    import originals

    originals.train(originals.transformer(seed), tokens(seed), "AdamW", lr=1e-3)
