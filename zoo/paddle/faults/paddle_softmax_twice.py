"""The port takes a softmax before cross_entropy, which takes its own."""

import port_inputs as given

EXPECT = [{"cause": "loss.value", "step": 0}]

is_port, seed = given.start()
if is_port:
    import paddle_ports as ports
    from paddle import nn

    ports.train(
        ports.mlp(seed),
        given.features(seed),
        criterion=lambda logits, targets: ports.cross_entropy(nn.functional.softmax(logits), targets),
    )
else:
    import originals

    originals.train(originals.mlp(seed), given.features(seed))
