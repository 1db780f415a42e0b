"""Adagrad's default epsilon is 1e-6, and PyTorch's 1e-10."""

import port_inputs as given

EXPECT = [{"cause": "optim.eps", "step": 0, "where": "*"}]

is_port, seed = given.start()
if is_port:
    import paddle_ports as ports

    ports.train(ports.mlp(seed), given.features(seed), "Adagrad")
else:
    import originals

    originals.train(originals.mlp(seed), given.features(seed), "Adagrad")
