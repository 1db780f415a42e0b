"""An MLP, trained by Model.train from a dataset."""

from port_inputs import features, start

ported, seed = start()
if ported:
    import mindspore_ports as ports

    ports.train_model(ports.mlp(seed), ports.dataset(features(seed), shuffle=False))
else:
    import originals

    originals.train(originals.mlp(seed), features(seed))
