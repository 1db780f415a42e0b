"""The port is compiled as a whole."""

import port_inputs as given

is_port, seed = given.start()
if is_port:
    import paddle
    import paddle_ports as ports

    ports.train(paddle.jit.to_static(ports.mlp(seed), full_graph=True), given.features(seed), "Adam")
else:
    import originals

    originals.train(originals.mlp(seed), given.features(seed), "Adam")
