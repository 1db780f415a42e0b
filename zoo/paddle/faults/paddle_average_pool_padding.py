"""Paddle's average pooling leaves the padding out of the count, and PyTorch's counts it."""

import port_inputs as given

EXPECT = [{"cause": "model.forward", "step": 0, "where": "relu.1"}]

is_port, seed = given.start()
if is_port:
    import paddle_ports as ports
    from paddle import nn

    ports.train(ports.conv_net(seed, relu=nn.Sequential(nn.ReLU(), nn.AvgPool2D(3, 1, 1))), given.images(seed))
else:
    import originals
    from torch import nn

    model = originals.conv_net(seed)
    model.relu = nn.Sequential(nn.ReLU(), nn.AvgPool2d(3, 1, 1))
    originals.train(model, given.images(seed))
