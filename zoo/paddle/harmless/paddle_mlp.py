"""A faithful port of an MLP, with Adam."""

import port_inputs as given

is_port, seed = given.start()
if is_port:
    import paddle_ports as ports

    ports.train(ports.mlp(seed), given.features(seed), "Adam")
else:
    import originals

    originals.train(originals.mlp(seed), given.features(seed), "Adam")
