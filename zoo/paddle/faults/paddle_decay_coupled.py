"""AdamW became Adam with a weight_decay, which is added to the gradient."""

import port_inputs as given

EXPECT = [{"cause": ["optim.weight_decay", "optim.rule"], "step": 0, "where": "*"}]

is_port, seed = given.start()
if is_port:
    import paddle_ports as ports

    ports.train(ports.mlp(seed), given.features(seed), "Adam", weight_decay=0.1)
else:
    import originals

    originals.train(originals.mlp(seed), given.features(seed), "AdamW", weight_decay=0.1)
