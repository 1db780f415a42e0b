"""Two batches make a step, and the script adds their gradients."""

from port_inputs import STEPS, features, start

ported, seed = start()
if ported:
    import mindspore_ports as ports

    ports.train_accumulating(ports.mlp(seed), features(seed, 2 * STEPS), count=2, divisor=2)
else:
    import originals

    originals.train(originals.mlp(seed), features(seed, 2 * STEPS), accumulate=2)
