"""An MLP of mint's layers."""

from port_inputs import features, start

ported, seed = start()
if ported:
    import mindspore_ports as ports
    from mindspore import mint

    ports.train(ports.mlp(seed, linear=mint.nn.Linear, layers=mint.nn), features(seed))
else:
    import originals

    originals.train(originals.mlp(seed), features(seed))
