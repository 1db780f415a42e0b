"""The port is still in eval mode from checking the converted weights."""

import port_inputs as given

EXPECT = [{"cause": "model.mode", "step": 0, "where": "*"}]

is_port, seed = given.start()
if is_port:
    import paddle_ports as ports

    model = ports.conv_net(seed)
    model.eval()
    ports.train(model, given.images(seed))
else:
    import originals

    originals.train(originals.conv_net(seed), given.images(seed))
