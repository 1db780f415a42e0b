"""The converter transposes a weight only if its shape doesn't fit, and so misses the square one."""

import port_inputs as given

EXPECT = [{"cause": "init.weights", "step": 0, "where": "fc2*"}]

is_port, seed = given.start()
if is_port:
    import paddle_ports as ports

    model = ports.mlp(seed)
    model.fc2.weight.set_value(given.mlp_weights(seed)["fc2.weight"])
    ports.train(model, given.features(seed))
else:
    import originals

    originals.train(originals.mlp(seed), given.features(seed))
