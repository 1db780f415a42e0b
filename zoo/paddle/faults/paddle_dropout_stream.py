"""Equal seeds give other dropout masks in another framework."""

import port_inputs as given

EXPECT = [{"cause": "rng.stream", "step": 0}]

is_port, seed = given.start()
if is_port:
    import paddle_ports as ports

    ports.train(ports.mlp(seed, 0.2), given.features(seed))
else:
    import originals

    originals.train(originals.mlp(seed, 0.2), given.features(seed))
