"""The model's construct is under jit, and the loop is not."""

from port_inputs import features, start

ported, seed = start()
if ported:
    import mindspore as ms
    import mindspore_ports as ports

    ports.MLP.construct = ms.jit(ports.MLP.construct)
    ports.train(ports.mlp(seed), features(seed))
else:
    import originals

    originals.train(originals.mlp(seed), features(seed))
