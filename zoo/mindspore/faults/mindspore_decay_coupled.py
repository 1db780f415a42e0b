"""Adam's decay goes through the gradient, and AdamW's does not. An epsilon too small to matter hides its place."""

from port_inputs import features, start

EXPECT = [{"cause": "optim.weight_decay", "step": 0, "where": "*"}]

ported, seed = start()
if ported:
    import mindspore_ports as ports
    from mindspore import nn

    model = ports.mlp(seed)
    ports.train(model, features(seed), nn.Adam(model.trainable_params(), 1e-3, eps=1e-20, weight_decay=0.1))
else:
    import originals

    originals.train(originals.mlp(seed), features(seed), "AdamW", lr=1e-3, eps=1e-20, weight_decay=0.1)
