"""The original sets its last norm's epsilon, and the port leaves the default."""

import port_inputs as given

EXPECT = [{"cause": "model.forward", "step": 0, "where": "norm"}]

is_port, seed = given.start()
if is_port:
    import paddle_ports as ports

    ports.train(ports.transformer(seed), given.tokens(seed))
else:
    import originals

    model = originals.transformer(seed)
    model.norm.eps = 1e-3
    originals.train(model, given.tokens(seed))
