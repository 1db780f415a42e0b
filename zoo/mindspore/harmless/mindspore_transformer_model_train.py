"""A transformer, trained by Model.train from a dataset."""

from port_inputs import start, tokens

ported, seed = start()
if ported:
    import mindspore_ports as ports

    ports.train_model(ports.transformer(seed), ports.dataset(tokens(seed), shuffle=False))
else:
    import originals

    originals.train(originals.transformer(seed), tokens(seed))
