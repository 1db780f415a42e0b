"""Adagrad, with PyTorch's epsilon spelled out."""

import port_inputs as given

is_port, seed = given.start()
if is_port:
    import paddle_ports as ports

    ports.train(ports.mlp(seed), given.features(seed), "Adagrad", epsilon=1e-10)
else:
    import originals

    originals.train(originals.mlp(seed), given.features(seed), "Adagrad")
