"""A convolution is left with no bias."""

from port_inputs import images, start

EXPECT = [{"cause": "model.structure", "step": 0, "where": "conv1*"}]

ported, seed = start()
if ported:
    import mindspore_ports as ports
    from mindspore import nn

    ports.train(ports.conv_net(seed, conv1=nn.Conv2d(3, ports.CHANNELS, 3, pad_mode="pad", padding=1)), images(seed))
else:
    import originals

    originals.train(originals.conv_net(seed), images(seed))
