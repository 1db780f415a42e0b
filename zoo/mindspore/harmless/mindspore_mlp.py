"""An MLP, trained through value_and_grad."""

from port_inputs import features, start

ported, seed = start()
if ported:
    import mindspore_ports as ports

    model = ports.mlp(seed)
    ports.train(model, features(seed), ports.sgd(model, momentum=0.9))
else:
    import originals

    originals.train(originals.mlp(seed), features(seed), momentum=0.9)
