"""One block of the port is compiled, by the default bytecode translator."""

import port_inputs as given

is_port, seed = given.start()
if is_port:
    import paddle
    import paddle_ports as ports

    model = ports.transformer(seed)
    paddle.jit.to_static(model.layers[1])
    ports.train(model, given.tokens(seed), "AdamW", learning_rate=1e-3)
else:
    import originals

    originals.train(originals.transformer(seed), given.tokens(seed), "AdamW", lr=1e-3)
