"""With a stride of 2, "SAME" pads one side only. The shape is that of padding=1."""

import port_inputs as given

EXPECT = [{"cause": "model.forward", "step": 0, "where": "conv2"}]

is_port, seed = given.start()
if is_port:
    import paddle_ports as ports
    from paddle import nn

    conv = nn.Conv2D(given.CHANNELS, given.CHANNELS, 3, stride=2, padding="SAME", bias_attr=False)
    ports.train(ports.conv_net(seed, conv2=conv), given.images(seed))
else:
    import originals

    originals.train(originals.conv_net(seed), given.images(seed))
