"""LinearWarmup's first step has a learning rate of zero, so the warm-up is a step late."""

import port_inputs as given

EXPECT = [{"cause": "optim.lr", "step": 0}]

is_port, seed = given.start()
if is_port:
    import paddle
    import paddle_ports as ports

    ports.train(
        ports.mlp(seed),
        given.features(seed),
        learning_rate=paddle.optimizer.lr.LinearWarmup(ports.LR, 4, 0.0, ports.LR),
    )
else:
    import originals

    originals.train(originals.mlp(seed), given.features(seed), schedule=lambda step: min(1, (step + 1) / 4))
