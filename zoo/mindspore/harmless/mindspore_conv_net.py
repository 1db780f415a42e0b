"""A conv net with BatchNorm, trained through value_and_grad with nn.Momentum."""

from port_inputs import images, start

ported, seed = start()
if ported:
    import mindspore_ports as ports
    from mindspore import nn

    model = ports.conv_net(seed)
    ports.train(model, images(seed), nn.Momentum(model.trainable_params(), 0.01, 0.9))
else:
    import originals

    originals.train(originals.conv_net(seed), images(seed), momentum=0.9)
