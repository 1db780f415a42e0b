"""BatchNorm is given PyTorch's momentum, which means the opposite here."""

from port_inputs import images, start

EXPECT = [{"cause": "model.forward", "step": 0, "where": "bn1"}]

ported, seed = start()
if ported:
    import mindspore_ports as ports
    from mindspore import nn

    ports.train(ports.conv_net(seed, bn1=nn.BatchNorm2d(ports.CHANNELS, momentum=0.1)), images(seed))
else:
    import originals

    originals.train(originals.conv_net(seed), images(seed))
