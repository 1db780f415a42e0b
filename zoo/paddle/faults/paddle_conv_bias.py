"""bias=False became bias_attr=None, which means the default bias."""

import port_inputs as given

EXPECT = [{"cause": "model.structure", "step": 0, "where": "conv2*"}]

is_port, seed = given.start()
if is_port:
    import paddle_ports as ports
    from paddle import nn

    conv = nn.Conv2D(given.CHANNELS, given.CHANNELS, 3, stride=2, padding=1, bias_attr=None)
    ports.train(ports.conv_net(seed, conv2=conv), given.images(seed))
else:
    import originals

    originals.train(originals.conv_net(seed), given.images(seed))
