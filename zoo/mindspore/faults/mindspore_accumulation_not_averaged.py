"""Two batches' gradients are added and not halved."""

from port_inputs import features, start

EXPECT = [{"cause": ["grad.scale", "loss.value"], "step": 0}]

ported, seed = start()
if ported:
    import mindspore_ports as ports

    ports.train_accumulating(ports.mlp(seed), features(seed), count=2, divisor=1)
else:
    import originals

    originals.train(originals.mlp(seed), features(seed), accumulate=2)
