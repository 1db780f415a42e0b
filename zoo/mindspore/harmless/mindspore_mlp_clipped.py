"""Gradients are clipped by their global norm."""

from port_inputs import features, start

ported, seed = start()
if ported:
    import mindspore_ports as ports
    from mindspore import ops

    ports.train(ports.mlp(seed), features(seed), treat=lambda gradients: ops.clip_by_global_norm(gradients, 0.5))
else:
    import originals

    originals.train(originals.mlp(seed), features(seed), clip=0.5)
