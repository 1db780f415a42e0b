"""The learning rate comes from a list, which the optimizer steps through."""

from port_inputs import STEPS, features, start

ported, seed = start()
if ported:
    import mindspore_ports as ports

    model = ports.mlp(seed)
    ports.train(model, features(seed), ports.sgd(model, [0.01 * (step + 1) / STEPS for step in range(STEPS)]))
else:
    import originals

    originals.train(originals.mlp(seed), features(seed), schedule=lambda step: (step + 1) / STEPS)
