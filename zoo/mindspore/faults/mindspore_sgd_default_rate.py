"""SGD's learning rate is left at 0.1, where PyTorch's is 0.001."""

from port_inputs import features, start

EXPECT = [{"cause": "optim.lr", "step": 0, "where": "*"}]

ported, seed = start()
if ported:
    import mindspore_ports as ports
    from mindspore import nn

    model = ports.mlp(seed)
    ports.train(model, features(seed), nn.SGD(model.trainable_params()))
else:
    import originals

    originals.train(originals.mlp(seed), features(seed), lr=1e-3)
