"""The port has three projections where the original has one."""

import port_inputs as given

is_port, seed = given.start()
if is_port:
    import paddle_ports as ports

    ports.train(ports.transformer(seed, fused=False), given.tokens(seed), "AdamW", learning_rate=1e-3)
else:
    import originals

    originals.train(originals.transformer(seed), given.tokens(seed), "AdamW", lr=1e-3)
