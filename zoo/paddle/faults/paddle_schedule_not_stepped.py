"""The optimizer holds the schedule, but doesn't step it."""

import port_inputs as given

EXPECT = [{"cause": "optim.lr", "step": 1}]

is_port, seed = given.start()
if is_port:
    import paddle
    import paddle_ports as ports

    schedule = paddle.optimizer.lr.ExponentialDecay(ports.LR, 0.9)
    ports.train(
        ports.mlp(seed),
        given.features(seed),
        learning_rate=schedule,
        after_step=lambda optimizer: optimizer.clear_grad(),
    )
else:
    import originals

    originals.train(originals.mlp(seed), given.features(seed), schedule=lambda step: 0.9**step)
