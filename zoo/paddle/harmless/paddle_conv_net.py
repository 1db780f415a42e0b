"""A conv net with Paddle's own BatchNorm, whose running variance is biased whatever its settings."""

import port_inputs as given

is_port, seed = given.start()
if is_port:
    import paddle_ports as ports

    ports.train(ports.conv_net(seed), given.images(seed), "Momentum", weight_decay=1e-3)
else:
    import originals

    originals.train(originals.conv_net(seed), given.images(seed), momentum=0.9, weight_decay=1e-3)
