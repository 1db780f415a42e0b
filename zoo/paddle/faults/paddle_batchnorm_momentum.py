"""BatchNorm's momentum is copied, though Paddle's is the share of the old value."""

import port_inputs as given

EXPECT = [{"cause": "model.forward", "step": 0, "where": "bn1*"}]

is_port, seed = given.start()
if is_port:
    import paddle_ports as ports
    from paddle import nn

    ports.train(ports.conv_net(seed, bn1=nn.BatchNorm2D(given.CHANNELS, momentum=0.1)), given.images(seed))
else:
    import originals

    originals.train(originals.conv_net(seed), given.images(seed))
