"""The port never calls clear_grad."""

import port_inputs as given

EXPECT = [{"cause": "grad.stale", "step": 1, "where": "*"}]

is_port, seed = given.start()
if is_port:
    import paddle_ports as ports

    ports.train(ports.mlp(seed), given.features(seed), after_step=lambda optimizer: None)
else:
    import originals

    originals.train(originals.mlp(seed), given.features(seed))
