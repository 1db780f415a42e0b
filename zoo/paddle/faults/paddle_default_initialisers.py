"""The port starts from Paddle's own initialisers: Xavier, and zero biases."""

import port_inputs as given

EXPECT = [{"cause": "init.weights", "step": 0, "where": "*"}]

is_port, seed = given.start()
if is_port:
    import paddle
    import paddle_ports as ports

    paddle.seed(seed)
    ports.train(ports.MLP(), given.features(seed))
else:
    import originals

    originals.train(originals.mlp(seed), given.features(seed))
