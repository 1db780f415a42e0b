"""RMSProp has the original's settings, but its mean square starts at 1 and its epsilon is inside the root."""

from port_inputs import features, start

EXPECT = [{"cause": ["optim.rule", "optim.state"], "step": 0, "where": "*"}]

ported, seed = start()
if ported:
    import mindspore_ports as ports
    from mindspore import nn

    model = ports.mlp(seed)
    ports.train(model, features(seed), nn.RMSProp(model.trainable_params(), 1e-3, decay=0.99, epsilon=1e-8))
else:
    import originals

    originals.train(originals.mlp(seed), features(seed), "RMSprop", lr=1e-3)
