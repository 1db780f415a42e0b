"""A convolution with stride 2 is left at "same", which pads only the far sides."""

from port_inputs import images, start

EXPECT = [{"cause": "model.forward", "step": 0, "where": "conv2"}]

ported, seed = start()
if ported:
    import mindspore_ports as ports
    from mindspore import nn

    ports.train(ports.conv_net(seed, conv2=nn.Conv2d(ports.CHANNELS, ports.CHANNELS, 3, stride=2)), images(seed))
else:
    import originals

    originals.train(originals.conv_net(seed), images(seed))
