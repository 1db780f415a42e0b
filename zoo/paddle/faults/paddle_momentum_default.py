"""The original's momentum is 0.8, and Momentum's default is 0.9."""

import port_inputs as given

EXPECT = [{"cause": "optim.betas", "step": 1, "where": "*"}]

is_port, seed = given.start()
if is_port:
    import paddle_ports as ports

    ports.train(ports.mlp(seed), given.features(seed), "Momentum")
else:
    import originals

    originals.train(originals.mlp(seed), given.features(seed), momentum=0.8)
