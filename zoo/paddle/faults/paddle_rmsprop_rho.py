"""RMSProp's default rho is 0.95, and PyTorch's alpha 0.99. Both epsilons are too small to count."""

import port_inputs as given

EXPECT = [{"cause": "optim.betas", "step": 0, "where": "*"}]

is_port, seed = given.start()
if is_port:
    import paddle_ports as ports

    ports.train(ports.mlp(seed), given.features(seed), "RMSProp", learning_rate=1e-3, epsilon=1e-30)
else:
    import originals

    originals.train(originals.mlp(seed), given.features(seed), "RMSprop", lr=1e-3, eps=1e-30)
