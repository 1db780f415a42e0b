"""The settings are copied, but Paddle adds epsilon under the root."""

import port_inputs as given

EXPECT = [{"cause": ["optim.eps", "optim.rule"], "step": 0, "where": "*"}]

is_port, seed = given.start()
if is_port:
    import paddle_ports as ports

    ports.train(ports.mlp(seed), given.features(seed), "RMSProp", learning_rate=1e-3, rho=0.99, epsilon=1e-8)
else:
    import originals

    originals.train(originals.mlp(seed), given.features(seed), "RMSprop", lr=1e-3)
